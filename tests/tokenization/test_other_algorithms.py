"""WordPiece, Unigram and SuperBPE, against brute force and the `tokenizers` library."""

import itertools
import json
import math
from collections import Counter

import numpy as np
import pytest
import regex
import tokenizers
from hypothesis import example, given
from hypothesis import strategies as st

from support import PROSE
from tokenbook import TokenbookWarning, load_tokenizer
from tokenbook.core import FormatError, InputError
from tokenbook.tokenization import (
    BytePairTokenizer,
    SuperBPETokenizer,
    UnigramTokenizer,
    WordPieceTokenizer,
    byte_level,
    pieces,
)
from tokenbook.tokenization.bpe import PATTERN
from tokenbook.tokenization.pair_table import best_merges
from tokenbook.tokenization.superbpe import phrase_pattern
from tokenbook.tokenization.unigram import Lattice, viterbi
from tokenbook.tokenization.wordpiece import gain, longest_match, ratio

AWKWARD = " a  b\n\tc x ! y . 你好，世界？## [UNK] <unk> e\u0301\r\n\0\x04▁ aaaaaaa"
TEXT = [PROSE[:5000], (AWKWARD + "<|endoftext|>") * 10]
words = st.text("ab", min_size=1, max_size=8)
vocabularies = st.sets(words.map(str.encode), max_size=12).map(lambda s: sorted(s | {b"a", b"b"}))


@pytest.fixture(scope="module", params=[WordPieceTokenizer, UnigramTokenizer, SuperBPETokenizer])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def tokenizer(kind):
    return kind.train(TEXT, 360)


@pytest.fixture(scope="module")
def copies(tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    tokenizer.save(folder)
    return load_tokenizer(folder), tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


def cuts(word, vocabulary):
    if not word:
        return [[]]
    heads = [piece for piece in vocabulary if word.startswith(piece)]
    return [[head, *rest] for head in heads for rest in cuts(word[len(head) :], vocabulary)]


def merged(word, pair, token):
    out = []
    for item in word:
        out[-1:] = [token] if (*out[-1:], item) == pair else [*out[-1:], item]
    return out


def recounted_merges(counts, new_ids, score):
    text = [list(word) for word, count in counts.items() for _ in range(count)]
    for token in new_ids:
        singles = Counter(itertools.chain(*text))
        pairs = Counter(pair for word in text for pair in itertools.pairwise(word))
        scores = {
            (a, b): score(n, singles[a], singles[b], singles.total())
            for (a, b), n in sorted(pairs.items())
            if n >= 2
        }
        if scores:
            yield (best := max(scores, key=scores.get))
            text = [merged(word, best, token) for word in text]


@given(st.text())
@example(AWKWARD + "<|endoftext|>")
def test_any_text_comes_back_exactly(tokenizer, text):
    ids = tokenizer.encode(text)
    assert tokenizer.decode(ids) == text and tokenizer.eos_id not in ids


def test_the_vocabulary_is_full_and_has_no_repeats(tokenizer):
    assert len(set(tokenizer.token_bytes)) == tokenizer.vocab_size == 360
    assert len(tokenizer.encode(TEXT[0])) < 0.8 * len(TEXT[0].encode())


@given(st.text(AWKWARD + "the"))
@example(PROSE[4000:7000])
def test_saved_files_give_the_same_ids_here_and_in_hugging_face(tokenizer, copies, text):
    ours, theirs = copies
    assert ours.token_bytes == tokenizer.token_bytes
    assert ours.encode(text) == tokenizer.encode(text) == theirs.encode(text).ids
    assert theirs.decode(ours.encode(text)) == text


def test_chunks_do_not_change_the_ids(tokenizer, monkeypatch):
    whole = tokenizer.encode(PROSE[:9000])
    monkeypatch.setattr(byte_level, "WORDS_PER_CHUNK", 70)
    assert tokenizer.encode_array(PROSE[:9000]).tolist() == whole


def test_a_file_that_has_lost_a_byte_is_refused(tokenizer, tmp_path):
    tokenizer.save(tmp_path)
    path = tmp_path / "tokenizer.json"
    record = json.loads(path.read_bytes())
    vocab = record["model"]["vocab"]
    del vocab["a" if isinstance(vocab, dict) else ord("a")]
    path.write_bytes(json.dumps(record).encode())
    with pytest.raises(FormatError, match=r"tokenizer\.json"):
        load_tokenizer(tmp_path)


@pytest.mark.parametrize("text", ["a", "abab ab" * 10])
def test_a_small_text_stops_early(kind, text):
    with pytest.warns(TokenbookWarning, match=r"supports \d+ tokens, not 5,000"):
        small = kind.train(text, 5000)
    assert small.decode(small.encode("ab 床")) == "ab 床"


def test_the_smallest_vocabulary_is_the_bytes(kind):
    assert kind.train("ab ab ab", 257).encode("ab 床") == list("ab 床".encode())


def test_bad_input_is_named(kind, monkeypatch):
    with pytest.raises(InputError, match="empty text"):
        kind.train([""], 300)
    with pytest.raises(InputError, match="vocab_size"):
        kind.train("abc", 256)
    monkeypatch.setattr("tokenbook.tokenization.words.MAX_DISTINCT_BYTES", 50)
    with pytest.raises(InputError, match="up to 50 bytes"):
        kind.train(TEXT, 300)


def test_bad_settings_are_named():
    with pytest.raises(InputError, match="score must be one of gain, ratio"):
        WordPieceTokenizer.train("abc", 300, score="count")
    with pytest.raises(InputError, match="transition"):
        SuperBPETokenizer.train("abc", 300, transition=301)
    with pytest.raises(InputError, match="256 single bytes"):
        WordPieceTokenizer([b"a"])
    with pytest.raises(InputError, match="log-probability"):
        UnigramTokenizer(dict.fromkeys(pieces.BYTES, -math.inf))


@given(
    st.dictionaries(st.text("abc", min_size=1, max_size=9), st.integers(1, 4), min_size=1),
    st.sampled_from([ratio, gain]),
)
def test_merges_equal_those_of_a_full_recount(counts, score):
    counts, new_ids = {tuple(word.encode()): n for word, n in counts.items()}, range(256, 266)
    want = list(recounted_merges(counts, new_ids, score))
    assert list(best_merges(counts, new_ids, score)) == want


def test_ratio_prefers_the_exclusive_pair_and_gain_the_common_one():
    text = ["qz"] * 2 + ["th"] * 50
    assert WordPieceTokenizer.train(text, 258, score="ratio").token_bytes[256] == b"qz"
    assert WordPieceTokenizer.train(text, 258, score="gain").token_bytes[256] == b"th"


@given(words, vocabularies)
def test_longest_match_is_the_cut_whose_lengths_sort_last(word, vocabulary):
    want = max(cuts(word.encode(), vocabulary), key=lambda cut: list(map(len, cut)))
    assert longest_match(word.encode(), vocabulary) == want


@given(words, vocabularies, st.randoms())
def test_viterbi_equals_brute_force_ties_included(word, vocabulary, random):
    log_p = {piece: -random.randint(1, 4) for piece in vocabulary}
    want = max(
        cuts(word.encode(), vocabulary),
        key=lambda cut: (sum(map(log_p.get, cut)), list(map(len, cut[::-1]))),
    )
    assert viterbi(word.encode(), log_p) == want


@given(st.dictionaries(words, st.integers(1, 5), min_size=1, max_size=4), vocabularies)
def test_expected_counts_equal_a_sum_over_every_cut(counts, vocabulary):
    p = np.random.default_rng(0).dirichlet(np.ones(len(vocabulary)))
    want = np.zeros(len(p))
    for word, count in counts.items():
        options = [list(map(vocabulary.index, cut)) for cut in cuts(word.encode(), vocabulary)]
        chances = np.array([p[cut].prod() for cut in options])
        for cut, chance in zip(options, chances / chances.sum(), strict=True):
            np.add.at(want, cut, count * chance)
    assert np.allclose(Lattice(counts, vocabulary).expected_counts(np.log(p)), want)


def test_unigram_finds_the_parts_that_words_were_made_of():
    parts, random = ["cat", "dog", "fish", "床前", "明月"], np.random.default_rng(0)
    text = ["".join(random.choice(parts, 3)) for _ in range(300)]
    learnt = UnigramTokenizer.train(text, 257 + len(parts)).token_bytes[256:-1]
    assert set(learnt) == set(map(str.encode, parts))


@given(st.text(AWKWARD + "the's1"))
def test_superbpe_without_a_second_stage_is_bpe(without_superwords, text):
    ours, plain = without_superwords
    assert ours.encode(text) == plain.encode(text)


@pytest.fixture(scope="module")
def without_superwords():
    return SuperBPETokenizer.train(TEXT, 360, transition=360), BytePairTokenizer.train(TEXT, 360)


def test_superbpe_goes_on_from_bpe_with_the_commonest_pairs_in_phrases():
    first = BytePairTokenizer.train(TEXT, 340)
    phrases = [p for text in TEXT for p in regex.findall(phrase_pattern(PATTERN), text)]
    counts = Counter(tuple(first.encode(phrase)) for phrase in phrases)
    later = list(recounted_merges(counts, range(339, 359), lambda n, *_: n))
    tokenizer = SuperBPETokenizer.train(TEXT, 360, transition=340)
    assert tokenizer.merges == first.merges + later
    assert any(b" " in token.strip() for token in tokenizer.token_bytes)
