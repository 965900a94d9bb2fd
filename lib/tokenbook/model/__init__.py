"""The transformer, its KV cache, and Hugging Face folders."""

from tokenbook.core.config import ModelConfig
from tokenbook.kernels.devices import describe_devices
from tokenbook.model.cache import KVCache, empty_cache
from tokenbook.model.splitting import SplitModel, split
from tokenbook.model.transformer import Transformer

__all__ = [
    "KVCache",
    "ModelConfig",
    "SplitModel",
    "Transformer",
    "describe_devices",
    "empty_cache",
    "split",
]
