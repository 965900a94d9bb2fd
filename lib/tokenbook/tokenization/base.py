"""The tokenizer interface. A subclass supplies an encoder and the bytes of each token."""

import codecs
import operator
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from tokenbook.core.errors import InputError, TokenbookWarning
from tokenbook.core.storage import StrPath, json_bytes, refuse_overwrite, replace_files, user_path
from tokenbook.tokenization.chat_template import ChatIds, Message, Tools, render_chat
from tokenbook.tokenization.chunks import cut_safely
from tokenbook.tokenization.settings import (
    CONFIG_FILE,
    named_templates,
    named_tokens,
    template_setting,
    tokenizer_files,
)

END_OF_TEXT = "<|endoftext|>"
KIND_KEY = "tokenbook_tokenizer"


class Tokenizer(ABC):
    """Turns text into token ids and back."""

    token_bytes: Sequence[bytes]
    """What each id stands for. A token may be only part of a character."""
    special_ids: Mapping[str, int]
    """Tokens that typed text never produces, unless `allow_special` is set."""
    eos_id: int | None = None
    """The token that ends a document or a reply."""
    start_ids: tuple[int, ...] = ()
    """What the model expects before every prompt. Most expect nothing."""
    adds_space: bool = False
    """Whether `encode` puts a space before every text, which `decode` takes away."""
    chat_template: str | None = None
    """The Jinja program that `encode_chat` runs, or None if the model was not made for chat."""
    settings: Mapping[str, Any] = {}
    """The contents of tokenizer_config.json."""

    @abstractmethod
    def _encode(self, text: str) -> list[int]:
        """The ids of ordinary text."""

    @abstractmethod
    def _files(self) -> dict[str, bytes]:
        """The files that hold this tokenizer, other than its settings."""

    @property
    def vocab_size(self) -> int:
        """The number of ids, special tokens included."""
        return len(self.token_bytes)

    def encode(self, text: str, *, allow_special: bool = False) -> list[int]:
        """The ids of `text`. Nothing is added, and a typed special token is ordinary text.

        Args:
            text: Any text that has a UTF-8 form, so none with a lone surrogate.
            allow_special: Whether the name of a special token, such as `<|endoftext|>`, becomes
                that token. Leave it off for text that others wrote.

        Returns:
            The token ids in order, each from 0 to `vocab_size - 1`.
        """
        check_text(text)
        if allow_special and self.special_ids:
            return self._encode_with_special(text)
        return [token for ids in self._encode_chunks(text) for token in ids]

    def encode_array(self, text: str) -> NDArray[np.int32]:
        """`encode` for a long text: the same ids, in four bytes each.

        Args:
            text: The text, in which the name of a special token is always ordinary text.

        Returns:
            A one-dimensional NumPy array of int32.
        """
        check_text(text)
        return np.concatenate([np.array(ids, np.int32) for ids in self._encode_chunks(text)])

    def encode_batch(self, texts: Sequence[str]) -> list[NDArray[np.int32]]:
        """`encode_array` for each text. A tokenizer from the Hub spreads them over all cores.

        Args:
            texts: A list of texts. Each is encoded on its own.

        Returns:
            An array of ids for each text, in the same order, with no padding.
        """
        return [self.encode_array(text) for text in texts]

    def count(self, text: str) -> int:
        """The number of tokens in `text`.

        Args:
            text: Plain text. For a chat, take the length of `encode_chat` instead.

        Returns:
            The length of `encode(text)`, so no start or end token is counted.
        """
        return len(self.encode_array(text))

    def _warn_if_smaller(self, asked: int) -> Self:
        """Return this new tokenizer, and warn `train`'s caller if the text ran out of tokens."""
        if self.vocab_size < asked:
            message = f"The text supports {self.vocab_size:,} tokens, not {asked:,}."
            warnings.warn(message, TokenbookWarning, stacklevel=3)
        return self

    def _encode_chunks(self, text: str) -> Iterator[list[int]]:
        return map(self._encode, cut_safely(text, self._encode))

    def _encode_with_special(self, text: str) -> list[int]:
        return self._encode_prompt(text, {})

    def _encode_prompt(self, text: str, restore: Mapping[int, str]) -> list[int]:
        """Find the special tokens, and encode the rest as text, translated by `restore`."""
        ids: list[int] = []
        for part in any_of(self.special_ids).split(text):
            special = self.special_ids.get(part)
            ids += self.encode(part.translate(restore)) if special is None else [special]
        return ids

    def encode_chat(
        self, messages: Sequence[Message], *, add_reply: bool = True, tools: Tools = None
    ) -> list[int]:
        """Apply the model's chat template, and return the ids, ready for it to reply.

        Messages may hold `tool_calls`, and `tools` is a list of JSON schemas, as in `transformers`.
        Only the template can produce special tokens: one typed in a message or a tool stays text.

        Args:
            messages: The chat so far, oldest first, as in `[{"role": "user", "content": "Hi"}]`.
            add_reply: Whether to end with the tokens that open the assistant's turn. Turn it off to
                encode a finished chat.
            tools: The functions that the model may call. A template with no place for them leaves
                them out.

        Returns:
            The ids of the whole prompt, to pass to `LanguageModel.generate`.

        Raises:
            InputError: The tokenizer has no chat template, or the messages are malformed or refused
                by it.
            FormatError: The template itself fails.
        """
        templates = self._templates()
        template = templates.get("default" if tools is None else "tool_use", self.chat_template)
        if template is None:
            raise InputError(
                "This tokenizer has no chat template. Use a chat model, or a plain prompt."
            )
        variables = {**named_tokens(self.settings), "add_generation_prompt": add_reply}
        text, restore = render_chat(template, messages, tools, variables, self.special_ids)
        check_text(text)
        ids = self._encode_prompt(text, restore)
        return ChatIds(ids) if add_reply else ids

    def _templates(self) -> dict[str, str]:
        """The templates that came with the tokenizer, unless `chat_template` has been changed."""
        templates = named_templates(self.settings)
        if templates.get("default") == self.chat_template:
            return templates
        return named_templates({"chat_template": self.chat_template})

    def decode(self, ids: Iterable[SupportsIndex]) -> str:
        """The text of `ids`. Bytes that make no whole character become U+FFFD.

        Args:
            ids: Token ids, as a list or a one-dimensional array.

        Returns:
            The tokens' bytes, joined and read as UTF-8. A special token appears as its name.

        Raises:
            InputError: An id is outside the vocabulary.
        """
        data = b"".join(self.token_bytes[token] for token in check_ids(ids, self.vocab_size))
        return data.decode(errors="replace").removeprefix(" " if self.adds_space else "")

    def saved_files(self) -> dict[str, bytes]:
        """The name and contents of each file that `save` writes.

        Returns:
            The bytes of each file, by a name such as "tokenizer.json". Nothing is written to disk.
        """
        settings = {key: value for key, value in self.settings.items() if key != "chat_template"}
        settings |= template_setting(self._templates())
        return {**self._files(), CONFIG_FILE: json_bytes(settings)}

    def save(self, folder: StrPath, *, overwrite: bool = False) -> None:
        """Write files that both `load_tokenizer` and Hugging Face's `AutoTokenizer` open.

        A folder with any file of a tokenizer is refused. `overwrite` replaces all such files.

        Args:
            folder: Where the files go. It is made if need be.
            overwrite: Whether to replace a tokenizer that is already there. Other files stay.

        Raises:
            InputError: The folder already holds a tokenizer, and `overwrite` is off.
        """
        folder = user_path(folder)
        old = tokenizer_files(folder)
        if not overwrite:
            refuse_overwrite(folder, old, "tokenizer")
        replace_files(folder, self.saved_files(), old)


class StreamDecoder:
    """An incremental UTF-8 decoder: it holds back a token's bytes until a character is whole.

    Args:
        tokenizer: The tokenizer whose ids will arrive. Use a new decoder for each stream.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._token_bytes = tokenizer.token_bytes
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def add(self, token: int) -> str:
        """The text that this token completes, which may be none.

        Args:
            token: The next token id of the stream.

        Returns:
            The characters that are now whole, or "" if all the bytes are still held back.
        """
        (token,) = check_ids([token], len(self._token_bytes))
        return self._utf8.decode(self._token_bytes[token])

    def finish(self) -> str:
        """U+FFFD if the stream ended inside a character, and otherwise nothing.

        Returns:
            The last piece of the text, to append to those from `add`.
        """
        return self._utf8.decode(b"", final=True)


def own_settings(kind: str) -> dict[str, Any]:
    """The tokenizer_config.json of a tokenizer that was trained here."""
    return {
        KIND_KEY: kind,
        "tokenizer_class": "PreTrainedTokenizerFast",  # follow tokenizer.json, and add nothing
        "eos_token": END_OF_TEXT,
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }


def any_of(names: Iterable[str]) -> re.Pattern[str]:
    """A pattern whose one group matches the longest of `names` that fits."""
    longest_first = sorted(names, key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")


def check_text(text: object) -> None:
    """Refuse what is not text, or has no UTF-8 form."""
    if not isinstance(text, str):
        raise InputError(f"Expected text, not {type(text).__name__}.")
    if match := re.search("[\ud800-\udfff]", text):
        raise InputError(
            f"The text has a lone surrogate, U+{ord(match[0]):04X}, at character {match.start()}. "
            "It was probably decoded with the wrong encoding."
        )


def check_ids(ids: Iterable[SupportsIndex], vocab_size: int) -> list[int]:
    """`ids` as a list of plain integers, each in the vocabulary."""
    try:
        tokens = list(map(operator.index, ids.tolist() if hasattr(ids, "tolist") else ids))
    except TypeError:
        raise InputError("Token ids must be a flat sequence of whole numbers.") from None
    for token in tokens:
        if not 0 <= token < vocab_size:
            raise InputError(f"Token id {token} is outside the vocabulary, 0 to {vocab_size - 1}.")
    return tokens


def as_documents(texts: str | Iterable[str]) -> list[str]:
    """Training text as a list of documents, of which at least one is not empty."""
    documents = [texts] if isinstance(texts, str) else list(texts)
    for document in documents:
        check_text(document)
    if not any(documents):
        raise InputError("A tokenizer cannot be trained on empty text.")
    return documents
