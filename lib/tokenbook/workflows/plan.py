"""Every choice of a run, fixed at its start and stored, so that no later default can change it."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from tokenbook.core.config import ModelConfig
from tokenbook.core.errors import FormatError, InputError
from tokenbook.core.storage import RUN_FILE, read_json, write_json
from tokenbook.data.corpus import Corpus
from tokenbook.tokenization.base import CONFIG_FILE, Tokenizer
from tokenbook.tokenization.loading import load_tokenizer, suggest_vocab_size, train_tokenizer
from tokenbook.training.sizes import SIZES, SMALL_TEXT, TrainConfig, supported_vocab_size
from tokenbook.workflows.request import TrainRequest


@dataclass(frozen=True)
class Plan:
    """The contents of tokenbook_run.json."""

    request: TrainRequest
    text_sha256: str
    model: ModelConfig
    training: TrainConfig

    def save(self, folder: Path) -> None:
        """Write the plan. From here on the folder counts as a run."""
        write_json(folder / RUN_FILE, asdict(self))

    @classmethod
    def resume(cls, folder: Path, request: TrainRequest) -> Self:
        """The stored plan, which `request` may not contradict."""
        record = read_json(folder / RUN_FILE)
        try:
            model, training = ModelConfig(**record["model"]), TrainConfig(**record["training"])
            return cls(
                request.filled_from(record["request"]), record["text_sha256"], model, training
            )
        except (KeyError, TypeError) as error:
            raise FormatError(f"{folder / RUN_FILE} is damaged ({error!r}).") from None

    def check_text(self, corpus: Corpus) -> None:
        """Refuse to go on with other text than the run began with."""
        if corpus.fingerprint() != self.text_sha256:
            raise InputError(
                "The text differs from what this run began with, so it cannot be resumed. "
                "Give the original files, with --encoding if theirs was guessed, or start a run "
                "in another folder."
            )


def new_tokenizer(request: TrainRequest, training_text: Corpus) -> tuple[TrainRequest, Tokenizer]:
    """Train the tokenizer, and return the request with the defaults that were used."""
    size, kind = request.size or "tiny", request.tokenizer or "sentencepiece"
    documents = training_text.documents
    vocab_size = request.vocab_size or suggest_vocab_size(documents, SIZES[size].vocab_size)
    if not request.vocab_size and training_text.size < SMALL_TEXT:
        vocab_size = min(vocab_size, supported_vocab_size(training_text.size))
    request = replace(request, size=size, tokenizer=kind, vocab_size=vocab_size)
    return request, train_tokenizer(documents, vocab_size, kind)


def stored_tokenizer(plan: Plan, folder: Path, training_text: Corpus) -> Tokenizer:
    """The run's tokenizer. One that was never saved is trained again, and comes out the same."""
    if (folder / CONFIG_FILE).exists():
        return load_tokenizer(folder)
    return new_tokenizer(plan.request, training_text)[1]


def new_plan(
    request: TrainRequest, corpus: Corpus, vocab_size: int, text_tokens: int, shares: int
) -> Plan:
    """Work out the model and the schedule from a request that `new_tokenizer` has completed.

    The size's batch is rounded up, so that it can be cut into `shares` equal parts.
    """
    size = SIZES[str(request.size)]
    steps = request.steps or size.default_steps(vocab_size, text_tokens)
    rate = size.learning_rate if request.learning_rate is None else request.learning_rate
    small = corpus.size < SMALL_TEXT  # its held-out loss turns upwards, so look more often
    every = request.checkpoint_every or min(1000, max(5, -(-steps // (10 if small else 5))))
    seed = request.seed or 0
    request = replace(request, steps=steps, learning_rate=rate, seed=seed, checkpoint_every=every)
    batch_size = size.batch_size + -size.batch_size % shares
    training = replace(
        size.train_config(), steps=steps, batch_size=batch_size, learning_rate=rate, seed=seed
    )
    training = replace(training, unigram_head=small and size.head_start)
    return Plan(request, corpus.fingerprint(), size.model_config(vocab_size), training)
