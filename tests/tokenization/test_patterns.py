"""A pattern that leaves some text unmatched loses none of it."""

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from support import PROSE
from tokenbook import load_tokenizer
from tokenbook.core import InputError
from tokenbook.tokenization import (
    BytePairTokenizer,
    SuperBPETokenizer,
    UnigramTokenizer,
    WordPieceTokenizer,
)

TEXT = PROSE[:3000] + "<|endoftext|>\n" * 500
PIECES = [*(bytes([byte]) for byte in range(256)), b"king", b", ", b"g,"]
MAKERS = {
    "bpe": lambda pattern: BytePairTokenizer.train(TEXT, 290, pattern),
    "superbpe": lambda pattern: SuperBPETokenizer.train(TEXT, 290, pattern),
    "wordpiece": lambda pattern: WordPieceTokenizer(PIECES, pattern),
    "unigram": lambda pattern: UnigramTokenizer(dict.fromkeys(PIECES, -1.0), pattern),
}


@pytest.mark.parametrize("pattern", [r"\w+", r"\S+", r"[a-z]*", r"(k)(ing)|\d"])
@pytest.mark.parametrize("kind", MAKERS)
def test_any_pattern_is_lossless_and_gives_the_ids_of_its_file(tmp_path, kind, pattern):
    MAKERS[kind](pattern).save(tmp_path)
    ours = load_tokenizer(tmp_path)
    theirs = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert ours.decode(ours.encode("the king, 42!")) == "the king, 42!"
    assert ours.eos_id not in ours.encode("<|endoftext|>")

    @settings(max_examples=20)
    @given(st.lists(st.sampled_from(["the", "king", " ", ", ", "42", "!", "\n", "明月", "🙂"])))
    def check(parts):
        text = "".join(parts)
        assert ours.decode(ours.encode(text)) == text
        assert ours.encode(text) == theirs.encode(text).ids

    check()


def test_a_bad_pattern_is_named(tmp_path):
    with pytest.raises(InputError, match="no regular expression"):
        BytePairTokenizer.train(TEXT, 290, "(")
    with pytest.raises(InputError, match="cannot hold the pattern"):
        BytePairTokenizer([], "(?|a|b)").save(tmp_path)
    assert not list(tmp_path.iterdir())
