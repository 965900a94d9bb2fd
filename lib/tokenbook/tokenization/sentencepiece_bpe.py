"""SentencePiece's BPE, set up so that decoding gives back exactly the text that was encoded."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Self

import sentencepiece
import tokenizers

from tokenbook.core.errors import FormatError, check_integer
from tokenbook.tokenization.base import END_OF_TEXT, Tokenizer, as_documents, own_settings
from tokenbook.tokenization.bpe import MAX_VOCAB_SIZE
from tokenbook.tokenization.settings import JSON_FILE, MODEL_FILE

SPACE = "▁"  # how SentencePiece writes a space
FIXED_TOKENS = 258  # 256 bytes, the end of text, and an unknown token that is never needed

LOSSLESS: dict[str, Any] = {
    "normalization_rule_name": "identity",  # the default rewrites Chinese punctuation
    "remove_extra_whitespaces": False,
    "add_dummy_prefix": False,
    "allow_whitespace_only_pieces": True,
    "byte_fallback": True,  # a character without a token is spelt in bytes
}
_RESERVED = {SPACE, "▅", "\0", "\t"}  # the trainer gives these meanings of its own
# The trainer skips sentences over 4,192 bytes and strips line ends from the others. So feed it
# short ones, which end with a word where they can.
_SENTENCE = re.compile(r".{1,500}\Z|.{1,500}(?<=\w)(?=\W)|.{1,500}", re.DOTALL)


class SentencePieceTokenizer(Tokenizer):
    """A BPE over characters, with byte fallback.

    Args:
        model: The bytes of a tokenizer.model that `save` wrote. Open any other SentencePiece file
            with `load_tokenizer`.

    Raises:
        FormatError: SentencePiece cannot read the bytes.
    """

    def __init__(self, model: bytes) -> None:
        self._model = model
        self._processor = processor = sentencepiece.SentencePieceProcessor()
        try:
            processor.LoadFromSerializedProto(model)
        except (RuntimeError, ValueError):
            raise FormatError(f"{MODEL_FILE} is damaged: SentencePiece cannot read it.") from None
        self._names: list[str] = processor.id_to_piece(list(range(processor.get_piece_size())))
        self.token_bytes = tuple(
            bytes.fromhex(name[3:5]) if processor.is_byte(i) else name.replace(SPACE, " ").encode()
            for i, name in enumerate(self._names)
        )
        self.eos_id = processor.eos_id()
        self.special_ids = {END_OF_TEXT: processor.eos_id()}
        self.settings = own_settings("sentencepiece")
        self._literal_space = [processor.piece_to_id(f"<0x{byte:02X}>") for byte in SPACE.encode()]

    @classmethod
    def train(cls, texts: str | Iterable[str], vocab_size: int) -> Self:
        """Learn `vocab_size` tokens, or fewer, with a warning, if the text runs out of pairs.

        Args:
            texts: One text, or many documents, to learn from. At least one is not empty.
            vocab_size: The number of ids, from 260 to 262,144. Of these, 258 are the bytes, the end
                of text and an unknown token.

        Returns:
            A tokenizer that can encode any text, since it spells a character with no token in
            bytes.
        """
        check_integer("vocab_size", vocab_size, FIXED_TOKENS + 2, MAX_VOCAB_SIZE)
        documents = as_documents(texts)
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=_sentences(documents, vocab_size),
            model_writer=model,
            model_type="bpe",
            vocab_size=vocab_size,
            hard_vocab_limit=False,
            character_coverage=1.0,  # of the alphabet that `_sentences` lets through
            eos_id=1,
            eos_piece=END_OF_TEXT,
            bos_id=-1,
            minloglevel=2,
            **LOSSLESS,
        )
        return cls(model.getvalue())._warn_if_smaller(vocab_size)

    def _encode(self, text: str) -> list[int]:
        # SentencePiece would read a typed ▁ as a space, so that character is spelt in bytes.
        first, *rest = text.split(SPACE)
        ids: list[int] = self._processor.encode(first)
        for part in rest:
            ids += self._literal_space + self._processor.encode(part)
        return ids

    def _files(self) -> dict[str, bytes]:
        vocab = {name: token for token, name in enumerate(self._names)}
        learnt = self._names[FIXED_TOKENS:]
        # SentencePiece joins any two neighbours that spell a token, earliest token first.
        splits = ((name[:i], name[i:]) for name in learnt for i in range(len(name) - 1, 0, -1))
        merges = [(left, right) for left, right in splits if left in vocab and right in vocab]
        copy = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, merges, byte_fallback=True))
        copy.normalizer = tokenizers.normalizers.Replace(" ", SPACE)
        decoders = tokenizers.decoders
        copy.decoder = decoders.Sequence(
            [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
        )
        copy.add_special_tokens([END_OF_TEXT])
        return {MODEL_FILE: self._model, JSON_FILE: copy.to_str().encode()}


def _sentences(documents: Sequence[str], vocab_size: int) -> Iterator[str]:
    """The text in short pieces, without the characters that the vocabulary has no room for."""
    counts = Counter(chain.from_iterable(documents))
    ranked = [character for character, _ in counts.most_common() if character not in _RESERVED]
    room = (vocab_size - FIXED_TOKENS - 1) * 9 // 10  # leave a tenth for merges
    rare = {*ranked[room:], *_RESERVED} - {" "}
    breaks = dict.fromkeys(map(ord, rare), "\0")
    yield " "  # a space needs its own token even if the text has none, or it would decode as ▁
    for document in documents:
        for sentence in _SENTENCE.finditer(document):
            yield from filter(None, sentence[0].translate(breaks).split("\0"))
