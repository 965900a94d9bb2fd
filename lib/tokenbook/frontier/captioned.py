"""Autoregressive text-to-image over one vocabulary: a caption's tokens, then a picture's codes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from tokenbook.core.errors import InputError, WindowError
from tokenbook.frontier.image_codes import ImageCodec
from tokenbook.frontier.stack import shape
from tokenbook.inference.decoder import CachedDecoder
from tokenbook.inference.generation import generate_tokens
from tokenbook.inference.sampling import Sampling, seeded_rows
from tokenbook.model.splitting import SplitModel
from tokenbook.tokenization.base import Tokenizer
from tokenbook.training.fitting import fit
from tokenbook.training.sizes import TrainConfig
from tokenbook.training.trainer import untrained_model


def caption_ids(tokenizer: Tokenizer, captions: Sequence[str], T: int) -> Int[np.ndarray, "B T"]:
    """Each caption, padded with end-of-text tokens, so that every picture starts at position T."""
    if (end := tokenizer.eos_id) is None:
        raise InputError("Captions are padded with the end-of-text token. This tokenizer has none.")
    rows = [tokenizer.encode(caption) for caption in captions]
    if (longest := max(map(len, rows), default=0)) >= T:
        raise WindowError(f"A caption has {longest:,} tokens, and there is room for {T - 1:,}.")
    return np.array([row + [end] * (T - len(row)) for row in rows], np.int32)


def joined_ids(
    tokenizer: Tokenizer, captions: Sequence[str], grids: Int[np.ndarray, "B rows columns"], T: int
) -> Int[np.ndarray, "B T+cells"]:
    """Each caption, and then its picture's codes in reading order, numbered after the words."""
    codes = tokenizer.vocab_size + grids.reshape(len(grids), -1)
    return np.concatenate([caption_ids(tokenizer, captions, T), codes], axis=1)


@dataclass(frozen=True)
class Painter:
    """A text-to-image model, in which picture code c has the id `tokenizer.vocab_size + c`."""

    model: SplitModel
    tokenizer: Tokenizer
    codec: ImageCodec
    grid: tuple[int, int]
    losses: list[float]

    @classmethod
    def train(
        cls,
        captions: Sequence[str],
        pictures: Float[np.ndarray, "N height width 3"],
        tokenizer: Tokenizer,
        codec: ImageCodec,
        config: TrainConfig,
        width: int = 64,
        layers: int = 2,
    ) -> Self:
        """Predict each code from the caption and the codes before it, in reading order."""
        if not len(captions) == len(pictures) > 0:
            raise InputError(f"There are {len(captions)} captions and {len(pictures)} pictures.")
        grids, T = codec.encode(pictures), 1 + max(map(tokenizer.count, captions))
        rows = joined_ids(tokenizer, captions, grids, T)
        sizes = shape(width, layers, rows.shape[1], tokenizer.vocab_size + len(codec.codebook))
        # What belongs in a cell depends on where it is, which learned positions say outright.
        model = untrained_model(replace(sizes, positions="learned"), config.seed)

        def make_batch(random: np.random.Generator, step: int) -> tuple[np.ndarray, np.ndarray]:
            batch = random.choice(rows, config.batch_size)
            return batch, batch >= tokenizer.vocab_size

        model, losses = fit(model, make_batch, config)
        return cls(model, tokenizer, codec, grids.shape[1:], losses)

    def draw(self, captions: Sequence[str], temperature: float = 0.7, seed: int = 0) -> np.ndarray:
        """A picture for each caption, by cached decoding with the words' ids masked out."""
        if isinstance(captions, str) or not len(captions):
            raise InputError("Give a list of one or more captions.")
        cells, words = self.grid[0] * self.grid[1], self.tokenizer.vocab_size
        rows = caption_ids(self.tokenizer, captions, self.model.config.window - cells).tolist()
        how = seeded_rows(Sampling(temperature=temperature, seed=seed), len(rows))

        def codes_only(written: list[int], logits: np.ndarray) -> np.ndarray:
            return np.where(np.arange(len(logits)) >= words, logits, -np.inf)

        decoder = CachedDecoder(self.model, len(rows))
        ids = list(generate_tokens(decoder.feed, rows, [cells] * len(rows), how, codes_only))
        return self.codec.decode(np.stack(ids, axis=1).reshape(-1, *self.grid) - words)
