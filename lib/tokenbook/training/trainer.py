"""The pre-training loop, which can stop after any step and resume later."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Int

from tokenbook.core.config import ModelConfig
from tokenbook.core.errors import DivergedError, InputError
from tokenbook.kernels.devices import choose_dtype
from tokenbook.model.layers import Linear
from tokenbook.model.splitting import SplitModel, split
from tokenbook.model.transformer import Transformer
from tokenbook.tokenization.base import check_ids
from tokenbook.training.batches import batch_at
from tokenbook.training.head_start import with_head_start
from tokenbook.training.optimizer import make_optimizer
from tokenbook.training.parallel.mesh import MeshRequest, make_mesh
from tokenbook.training.parallel.sharding import gather, scatter, sharded_step, shardings
from tokenbook.training.sizes import TrainConfig
from tokenbook.training.step import TrainState, finite_loss, train_step


def zero_output_layers(module: nnx.Module) -> nnx.Module:
    """Zero-initialise each `out` and `down`, so that a residual branch starts by adding nothing."""
    for path, layer in nnx.iter_modules(module):
        if isinstance(layer, Linear) and path[-1] in ("out", "down"):
            layer.weight[...] *= 0
    return module


def untrained_model(config: ModelConfig, seed: int) -> SplitModel:
    """Random weights, except that each block starts as the identity, which trains faster."""
    return split(zero_output_layers(Transformer(config, nnx.Rngs(seed))))


class Trainer:
    """Trains a new model on a stream of tokens, on all devices.

    Each device takes part of every batch, unless `mesh` says otherwise: with "data=2,tensor=4" or
    `{"tensor": 4}`, groups of four devices split the layers.

    >>> trainer = Trainer(model_config, tokens, TrainConfig(steps=200))
    >>> losses = list(trainer.run())
    >>> lm = LanguageModel(trainer.snapshot(), tokenizer)

    Args:
        model_config: The shape of the model to make, with its vocabulary size and its window.
        tokens: The training text as a flat array of at least two ids, as from `token_stream`.
        config: The number of steps, the batch size, the optimiser and its schedule.
        dtype: The type in which matrices are multiplied, "float32" or "bfloat16". The weights stay
            float32. None is bfloat16 on an accelerator that has it, and float32 elsewhere.
        mesh: How many devices share a batch (`data`) and how many split each layer (`tensor`). With
            no `data`, it takes as many of the devices left as share a batch equally.
    """

    def __init__(
        self,
        model_config: ModelConfig,
        tokens: Int[np.ndarray, " N"],
        config: TrainConfig,
        dtype: str | None = None,
        *,
        mesh: MeshRequest = None,
    ) -> None:
        self.tokens, self.config, self.dtype = np.asarray(tokens), config, choose_dtype(dtype)
        if self.tokens.ndim != 1 or self.tokens.dtype.kind not in "iu" or len(self.tokens) < 2:
            raise InputError("Training needs a flat array of at least two token ids.")
        check_ids([self.tokens.min(), self.tokens.max()], model_config.vocab_size)
        self.mesh = make_mesh(mesh, model_config, config.batch_size)
        model = untrained_model(model_config, config.seed)
        if config.head_start:
            model = with_head_start(model, self.tokens, config.seed, config.unigram_head)
        model = jax.tree.map(scatter, model, shardings(model, self.mesh))
        init = make_optimizer(config).init
        places = shardings(jax.eval_shape(init, model.weights), self.mesh)
        self.state = TrainState(model, jax.jit(init, out_shardings=places)(model.weights))
        self.losses: list[float] = []
        """The loss of each step so far, in nats per token."""

    @property
    def step(self) -> int:
        """The number of steps taken."""
        return len(self.losses)

    def run(self, until: int | None = None) -> Iterator[float]:
        """Take steps up to step `until`, or to the end, and yield the loss of each.

        Args:
            until: The total of steps at which to pause, counting those of earlier calls. None goes
                on to `config.steps`, and no call goes past that.

        Yields:
            Each step's mean loss on its batch, in nats per token. Training advances only as you
            iterate.

        Raises:
            DivergedError: The loss is no longer a finite number. Start again with a lower learning
                rate.
        """
        config, window = self.config, self.state.model.config.window
        while self.step < min(config.steps, config.steps if until is None else until):
            batch = batch_at(self.tokens, self.step, config.batch_size, window, config.seed)
            windows = scatter(batch, NamedSharding(self.mesh, PartitionSpec("data")))
            if self.mesh.size == 1:
                self.state, loss = train_step(self.state, windows, config, self.dtype)
            else:
                self.state, loss = sharded_step(self.state, windows, config, self.dtype, self.mesh)
            self.losses.append(finite_loss(loss, self.step))
            yield self.losses[-1]

    def snapshot(self) -> SplitModel:
        """The model as it stands, on one device. It is a copy: a step donates the old weights.

        Returns:
            The model with float32 weights, to give to `LanguageModel` or `bits_per_byte`.

        Raises:
            DivergedError: A weight is no longer a finite number.
        """
        model = jax.tree.map(gather, self.state.model)
        if not all(np.isfinite(weight).all() for weight in model.weights.values()):
            raise DivergedError(f"A weight stopped being a finite number by step {self.step:,}.")
        return jax.tree.map(jnp.array, model)
