"""What a user asks of a training run, and the text that the request names."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from tokenbook.core.errors import (
    DownloadError,
    InputError,
    check_choice,
    check_integer,
    check_number,
    check_seed,
    warn,
)
from tokenbook.data.corpora import CORPORA, load_corpus
from tokenbook.data.corpus import Corpus, read_corpus
from tokenbook.tokenization.bpe import MAX_VOCAB_SIZE
from tokenbook.tokenization.loading import KINDS
from tokenbook.training.sizes import MAX_STEPS, SIZES

MIN_BYTES = 1000
MIN_VOCAB_SIZE = 300
READING = ("encoding", "field", "raw")  # the settings that turn files into text


@dataclass(frozen=True, kw_only=True)
class TrainRequest:
    """The flags of `tokenbook train`. None takes the default, or on resuming, the stored value."""

    paths: tuple[str, ...] = ()
    corpus: str | None = None
    encoding: str | None = None
    field: str | None = None
    """The field or column of each record to learn. Commas join several."""
    raw: bool = False
    """Take each file as it is, and not as records."""
    tokenizer: str | None = None
    vocab_size: int | None = None
    size: str | None = None
    steps: int | None = None
    learning_rate: float | None = None
    seed: int | None = None
    checkpoint_every: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.paths, str):
            raise InputError("paths must be a list of files and folders.")
        if self.paths and self.corpus:
            raise InputError("Give either your own files or --corpus, not both.")
        for name, choices in {"corpus": CORPORA, "tokenizer": KINDS, "size": SIZES}.items():
            if getattr(self, name) is not None:
                check_choice(name, getattr(self, name), choices)
        for name in "steps", "checkpoint_every":
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), 1, MAX_STEPS)
        if self.vocab_size is not None:
            check_integer("vocab_size", self.vocab_size, MIN_VOCAB_SIZE, MAX_VOCAB_SIZE)
        if self.learning_rate is not None:
            check_number("learning_rate", self.learning_rate, 0)
        if self.seed is not None:
            check_seed(self.seed)

    def filled_from(self, stored: Mapping[str, Any]) -> Self:
        """The stored request, unless this one contradicts it in a way that changes training."""
        given = {name: value for name, value in asdict(self).items() if value not in (None, ())}
        stored = {"field": None, "raw": True, **stored}  # the first release read every file raw
        if not (self.raw or self.field):
            del given["raw"]
        elif self.raw:
            given["field"] = self.field
        # Files may have moved: it is their text that is compared, once it has been read.
        for name in given.keys() - {"paths", "corpus", *READING, "checkpoint_every"}:
            if given[name] != stored[name]:
                flag = f"--{name.replace('_', '-')}"
                raise InputError(
                    f"This run began with {flag} {stored[name]} and cannot go on with "
                    f"{given[name]}. Leave {flag} out, or start a run in another folder."
                )
        source = {"paths": self.paths, "corpus": self.corpus} if self.paths or self.corpus else {}
        return replace(self, **{**stored, "paths": tuple(stored["paths"]), **given, **source})

    def read(self) -> tuple[Self, Corpus]:
        """The text, and a request that names it in a way that works from any folder."""
        if self.paths:
            corpus = read_corpus(self.paths, self.encoding, field=self.field, raw=self.raw)
            if corpus.size < MIN_BYTES:
                raise InputError(
                    f"The text has {corpus.size:,} bytes. Training needs at least {MIN_BYTES:,}."
                )
            paths = tuple(str(Path(path).expanduser().absolute()) for path in self.paths)
            return replace(self, paths=paths), corpus
        try:
            corpus = load_corpus(self.corpus or "shakespeare")
        except DownloadError:
            if self.corpus:
                raise
            warn("Shakespeare could not be downloaded, so the text is Python's standard library.")
            corpus = load_corpus("python")
        return replace(self, corpus=corpus.name), corpus
