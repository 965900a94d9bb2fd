"""`tokenbook generate`."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from tokenbook.cli.model_options import Dtype, Model, Quantize, open_model
from tokenbook.cli.output import Json, say, show_json, show_stream
from tokenbook.core.compiled import keep_compiled_programs
from tokenbook.core.errors import check_integer


def generate(
    prompt: Annotated[str, Argument(help="The text to continue. It may be empty.")],
    model: Model = None,
    max_new_tokens: Annotated[int, Option(help="The most tokens to write.")] = 64,
    temperature: Annotated[float, Option(help="0 always takes the likeliest token.")] = 0.8,
    top_k: Annotated[int | None, Option(help="Keep the k likeliest tokens.")] = None,
    top_p: Annotated[float | None, Option(help="Keep the likeliest tokens up to mass p.")] = None,
    min_p: Annotated[float | None, Option(help="Drop tokens below this share of the best.")] = None,
    seed: Annotated[int, Option(help="Another seed gives another sample.")] = 0,
    stop: Annotated[list[str] | None, Option(help="Stop before this text. May repeat.")] = None,
    dtype: Dtype = None,
    quantize: Quantize = None,
    draft: Annotated[
        str | None, Option(help="Speculate with a smaller model, or with 'lookup' in the text.")
    ] = None,
    draft_tokens: Annotated[int, Option(help="The most guesses to check in one pass.")] = 4,
    chat: Annotated[bool, Option("--chat", help="Send the prompt as a chat message.")] = False,
    as_json: Json = False,
) -> None:
    """Continue a prompt, streaming the text."""
    keep_compiled_programs()
    from tokenbook.inference import Sampling, load
    from tokenbook.inference.language_model import Draft
    from tokenbook.inference.speculation import MAX_DRAFT_TOKENS

    how = Sampling(temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p, seed=seed)
    check_integer("draft_tokens", draft_tokens, 1, MAX_DRAFT_TOKENS)
    _, lm = open_model(model, dtype, quantize)
    drafter: Draft = None
    if draft is not None:
        drafter = "lookup" if draft == "lookup" else load(draft, dtype, quantize)
    request = lm.tokenizer.encode_chat([{"role": "user", "content": prompt}]) if chat else prompt
    stream = lm.stream(
        request, max_new_tokens, stop=stop, draft=drafter, draft_tokens=draft_tokens, **asdict(how)
    )
    if as_json:
        record = asdict(stream.finish())
        show_json({key: value for key, value in record.items() if value is not None})
        return
    show_stream("" if chat else prompt, stream)
    completion = stream.finish()
    if counts := completion.speculation:
        say(
            f"{counts.accepted:,} of {counts.drafted:,} guesses were accepted: "
            f"{len(completion.token_ids):,} tokens in {counts.target_passes:,} passes."
        )
    if completion.finish_reason == "length" and len(completion.token_ids) < max_new_tokens:
        say(f"The model's window of {lm.config.window:,} tokens is full.")
