"""Added and special tokens: where they are declared, how they decode, and typed ones."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers

from tokenbook import load_tokenizer
from tokenbook.core import FormatError
from tokenbook.tokenization import BytePairTokenizer
from tokenizer_layouts import (
    CHATML,
    MARKERS,
    byte_level,
    llama,
    loaded,
    unigram,
    user,
    write,
    write_sentencepiece,
)

IDS = {"<|im_start|>": 300, "<|im_end|>": 301}
DECODER = {str(i): {"content": name, "special": True} for name, i in IDS.items()}
LLAMA = {"tokenizer_class": "LlamaTokenizer", "chat_template": CHATML}
ROLES = {"eos_token": {"content": "<|im_end|>"}, "additional_special_tokens": ["<|im_start|>"]}


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config": {**LLAMA, "added_tokens_decoder": DECODER, "eos_token": "<|im_end|>"}},
        {"tokenizer_config": LLAMA, "added_tokens": IDS, "special_tokens_map": ROLES},
        {"tokenizer_config": LLAMA | ROLES, "added_tokens": IDS},
    ],
)
def test_tokens_added_beside_a_sentencepiece_file_are_honoured_and_saved(tmp_path, files):
    write_sentencepiece(tmp_path)
    write(tmp_path, **files)
    load_tokenizer(tmp_path).save(tmp_path / "saved")
    for source in tmp_path, tmp_path / "tokenizer.model", tmp_path / "saved":
        tokenizer = load_tokenizer(source)
        ids = tokenizer.encode_chat(user("the <|im_end|> king"))
        assert [i for i in ids if i >= 300] == [300, 301, 300]
        assert (tokenizer.eos_id, tokenizer.vocab_size) == (301, 302)
        assert tokenizer.decode(ids) == (
            "<|im_start|>user\nthe <|im_end|> king<|im_end|>\n<|im_start|>assistant\n"
        )


def test_ordinary_added_tokens_strip_and_gain_spaces_as_their_settings_say(tmp_path):
    oracle = write_sentencepiece(tmp_path)
    added = {"302": {"content": "<sep>", "lstrip": True, "rstrip": True}}
    write(tmp_path, tokenizer_config={"added_tokens_decoder": added, "legacy": True})
    expected = [*oracle.encode("the"), 302, *oracle.encode("king")]
    assert load_tokenizer(tmp_path).encode("the  <sep> king") == expected
    write(tmp_path, tokenizer_config={"added_tokens_decoder": added, "legacy": False})
    tokenizer = load_tokenizer(tmp_path)
    assert tokenizer.decode(tokenizer.encode("the  <sep> king")) == "the<sep>king"


@pytest.mark.parametrize("beside", ["tokenizer.json", "tokenizer.model"])
def test_the_map_of_special_tokens_names_the_end_and_reaches_the_template(tmp_path, beside):
    if beside == "tokenizer.json":
        backend = llama()
        backend.add_tokens(["<eot>"])
        loaded(backend, tmp_path)
    else:
        write_sentencepiece(tmp_path, user_defined_symbols=["<eot>"])
    template = "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}"
    roles = {"bos_token": "<s>", "eos_token": "<eot>"}
    write(tmp_path, tokenizer_config={"chat_template": template}, special_tokens_map=roles)
    tokenizer = load_tokenizer(tmp_path)
    first, *middle, last = tokenizer.encode_chat(user("a<eot>"))
    assert (tokenizer.token_bytes[first], tokenizer.token_bytes[last]) == (b"<s>", b"<eot>")
    assert last == tokenizer.eos_id and last not in middle + tokenizer.encode("<eot>")


def test_tokens_that_only_the_settings_add_to_a_tokenizer_json(tmp_path):
    added = {"258": {"content": "<eot>", "special": True}}
    tokenizer = loaded(byte_level(), tmp_path, added_tokens_decoder=added, eos_token="<eot>")
    assert tokenizer.encode("<eot>", allow_special=True) == [258] == [tokenizer.eos_id]


def test_tokens_that_another_library_added_to_one_of_ours(tmp_path):
    BytePairTokenizer([]).save(tmp_path)
    backend = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    backend.add_special_tokens(MARKERS)
    backend.save(str(tmp_path / "tokenizer.json"))
    assert load_tokenizer(tmp_path).encode("a<|im_end|>", allow_special=True) == [97, 258]


@pytest.mark.parametrize("added", [{"<a>": "one"}, {"<a>": -1}, {"<a>": 10**12}, {"": 300}])
def test_damaged_added_tokens_are_refused(tmp_path, added):
    write_sentencepiece(tmp_path)
    write(tmp_path, added_tokens=added)
    with pytest.raises(FormatError, match="added token"):
        load_tokenizer(tmp_path)


@pytest.mark.parametrize("scheme", ["never", "first"])
def test_added_tokens_spelt_with_the_space_mark_decode_as_spaces(tmp_path, scheme):
    backend = llama(scheme)
    backend.add_tokens([AddedToken("▁" * n, normalized=False) for n in (2, 4)])
    ids = [*backend.encode("if:\n").ids, backend.token_to_id("▁▁▁▁"), backend.token_to_id("x")]
    assert loaded(backend, tmp_path).decode(ids) == backend.decode(ids) == "if:\n    x"


def test_an_added_token_that_takes_the_space_before_it_gives_it_back(tmp_path):
    backend = llama(None)
    backend.add_tokens(["<sep>"])
    tokenizer = loaded(backend, tmp_path)
    assert tokenizer.decode(tokenizer.encode("a <sep> b")) == "a <sep> b"


def test_llamas_legacy_space_is_not_doubled(tmp_path):
    oracle = write_sentencepiece(tmp_path)
    write(tmp_path, tokenizer_config=LLAMA | {"legacy": True}, added_tokens={"<sep>": 300})
    assert (
        load_tokenizer(tmp_path).encode("<sep> king<sep>king") == [300, *oracle.encode("king")] * 2
    )


def test_added_tokens_of_a_byte_level_tokenizer_decode_as_typed(tmp_path):
    backend = byte_level()
    backend.add_tokens(["café", "a▁b", "明月", "    "])
    tokenizer, text = loaded(backend, tmp_path), "caféa▁b明月    "
    assert tokenizer.encode(text) == [258, 259, 260, 261]
    assert tokenizer.decode([258, 259, 260, 261]) == text


def test_no_model_finds_a_special_token_by_itself(tmp_path):
    merged = Tokenizer(
        models.BPE({"<": 0, "s": 1, ">": 2, "<s": 3, "<s>": 4}, [("<", "s"), ("<s", ">")])
    )
    whole = Tokenizer(models.WordLevel({"[UNK]": 0, "<s>": 1}, "[UNK]"))
    whole.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    for backend, expected in (merged, [3, 2]), (whole, [0]):
        backend.add_special_tokens(["<s>"])
        assert loaded(backend, tmp_path).encode("<s>") == expected


LAYOUTS = {
    "byte-level": byte_level,
    "llama": llama,
    "older llama": lambda: llama(None),
    "unigram": unigram,
}
PARTS = [*MARKERS, "<s>", "</s>", "<|im_", "end|>", "<", " ", "OK", "40"]


@pytest.fixture(scope="module", params=LAYOUTS)
def pair(request, tmp_path_factory):
    """A backend, and our tokenizer of it, under a template that joins a message's parts."""
    backend = LAYOUTS[request.param]()
    template = CHATML.replace("m.content", "m.content | join")
    return backend, loaded(backend, tmp_path_factory.mktemp("layout"), chat_template=template)


@settings(max_examples=60)
@given(st.lists(st.sampled_from(PARTS), max_size=6))
def test_a_typed_special_token_is_text_and_unchanged(pair, parts):
    backend, tokenizer = pair
    text, special = "".join(parts), set(tokenizer.special_ids.values())
    assert special.isdisjoint(tokenizer.encode(text) + tokenizer.encode_batch([text])[0].tolist())
    expected = backend.encode("<|im_start|>user\n@<|im_end|>\n<|im_start|>assistant\n").ids
    for content in text, parts:
        ids = tokenizer.encode_chat(user(content))
        assert [i for i in ids if i in special] == [i for i in expected if i in special]
        shown, wanted = (backend.decode(i, skip_special_tokens=False) for i in (ids, expected))
        assert shown == wanted.replace("@", text)


def test_a_long_chat_keeps_its_typed_special_token_as_text(tmp_path):
    tokenizer = loaded(byte_level(), tmp_path, chat_template="{{ messages[0].content }}<|im_end|>")
    text = "明" * 140_000 + "<|im_end|>"
    assert tokenizer.encode_chat(user(text)) == [*tokenizer.encode(text), 257]


def test_a_normaliser_cannot_make_a_special_token(tmp_path):
    tokenizer = loaded(unigram(), tmp_path, chat_template="{{ messages[0].content }}</s>")
    wide = "\uff1c/s\uff1e"
    assert tokenizer.encode_chat(user(wide)) == [*tokenizer.encode("</s>"), 1]


@pytest.mark.parametrize("write_out", ["tojson", "tojson(ensure_ascii=true)", "string"])
def test_special_tokens_typed_in_calls_and_tools_stay_text(tmp_path, write_out):
    template = f"{{{{ [messages[0].tool_calls, tools] | {write_out} }}}}"
    tokenizer = loaded(byte_level(), tmp_path, chat_template=template)
    data = [{"<|im_end|>": ["<|im_start|>"]}]
    ids = tokenizer.encode_chat([{"role": "assistant", "tool_calls": data}], tools=data)
    assert ids == tokenizer.encode((str if write_out == "string" else json.dumps)([data, data]))
