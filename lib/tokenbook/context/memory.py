"""The size of a model's KV cache, from its config.json alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tokenbook.core.errors import FormatError, InputError, check_integer, check_number
from tokenbook.core.hub import resolve_folder
from tokenbook.core.storage import StrPath, read_json, user_path

Record = Mapping[str, Any]

# Signs of layers whose memory follows another rule. Counting them as attention would mislead.
_OTHER_LAYERS = (
    "attn_layer_period",
    "attn_type_list",
    "block_configs",
    "block_types",
    "cross_attention_layers",
    "full_attention_interval",
    "full_attn_idxs",
    "global_head_dim",
    "hybrid_override_pattern",
    "is_encoder_decoder",
    "layers_block_type",
    "linear_attn_config",
    "mamba_d_state",
    "num_kv_shared_layers",
)
# Where no list of layers says which slide, the architecture does: all, or all but each nth.
_ALL_SLIDE = ("mistral", "mixtral", "phi3", "phimoe", "starcoder2")
_FULL_EVERY = {"cohere2": 4, "gemma2": 2, "gemma3_text": 6, "gpt_oss": 2, "olmo3": 4}


@dataclass(frozen=True)
class KVMemory:
    """The size of a sequence's KV cache, by layer.

    Attributes:
        layers: How many layers keep keys and values, the sliding ones included.
        layer_bytes: The bytes for one token in one layer.
        sliding_layers: How many of the layers keep only the last `sliding_window` tokens.
        sliding_window: The most tokens that such a layer keeps. It is 0 if no layer slides.
    """

    layers: int
    layer_bytes: int
    sliding_layers: int = 0
    sliding_window: int = 0

    def bytes(self, tokens: int) -> int:
        """The bytes of KV cache for one sequence of that many tokens.

        Args:
            tokens: The sequence's length, prompt and reply together. At least 1.

        Returns:
            The size of its keys and values in all layers, without the model's weights.
        """
        check_integer("tokens", tokens, 1)
        forgotten = self.sliding_layers * max(tokens - self.sliding_window, 0)
        return self.layer_bytes * (self.layers * tokens - forgotten)

    def concurrency(self, tokens: int, memory: float, weights: float = 0) -> int:
        """How many such sequences fit in `memory` bytes beside the `weights`, sharing nothing.

        Args:
            tokens: The length of each sequence, prompt and reply together.
            memory: The device's memory in bytes, such as `80e9`.
            weights: The bytes of it that the model's weights take.

        Returns:
            The number of whole sequences, or 0 if not even one fits. It allows nothing for the
            working memory of a forward pass.
        """
        check_number("memory", memory, 0)
        check_number("weights", weights, 0)
        return int(max(memory - weights, 0) // self.bytes(tokens))


def kv_memory(config: StrPath | Record, itemsize: int = 2) -> KVMemory:
    """Read a config.json: a file, a folder, a Hub name or its contents. No weights are fetched.

    Each cached number takes `itemsize` bytes. Grouped, multi-query, latent and sliding-window
    attention are understood.

    Args:
        config: The path of a config.json or of its folder, a model's name on the Hugging Face Hub,
            or the file's contents as a dict.
        itemsize: From 1 to 8. It is 2 for bfloat16, 4 for float32 and 1 for an 8-bit cache.

    Returns:
        A `KVMemory`, whose `bytes` gives the cache's size at any length.

    Raises:
        FormatError: A setting is missing or bad, or some layers are of another kind, such as
            state-space layers.
        DownloadError: The Hub's config.json is not cached and could not be fetched.
    """
    check_integer("itemsize", itemsize, 1, 8)
    record = config if isinstance(config, Mapping) else _read(config)
    try:
        return _from_json(record.get("text_config") or record, itemsize)
    except (InputError, TypeError, AttributeError) as error:
        raise FormatError(f"config.json has a bad value: {error}") from None


def _read(source: StrPath) -> Record:
    if (file := user_path(source)).is_file():
        return read_json(file)
    return read_json(resolve_folder(source, ["config.json"], needs=["config.json"]) / "config.json")


def _from_json(record: Record, itemsize: int) -> KVMemory:
    def size(*names: str) -> int:
        name = next((name for name in names if record.get(name) is not None), None)
        if name is None:
            raise FormatError(f"config.json lacks the setting {names[0]}.")
        check_integer(name, record[name], 1)
        return record[name]

    def optional(*names: str) -> int | None:
        return size(*names) if any(map(record.get, names)) else None

    kinds = record.get("layer_types") or []
    other = {*filter(record.get, _OTHER_LAYERS), *kinds} - {"full_attention", "sliding_attention"}
    if other:
        raise FormatError(f"config.json has {min(other)}, whose memory is not worked out here.")
    layers = size("num_hidden_layers", "n_layer")
    if record.get("kv_lora_rank"):  # latent attention: one vector for all keys and values
        numbers = size("kv_lora_rank") + size("qk_rope_head_dim")
    else:
        heads = size("num_attention_heads", "n_head")
        one_head = record.get("multi_query") and not record.get("new_decoder_architecture")
        shared = ("num_key_value_heads", "num_kv_heads", "n_head_kv", "multi_query_group_num")
        kv_heads = 1 if one_head else optional(*shared) or heads
        key_size = optional("head_dim", "kv_channels") or size("hidden_size", "n_embd") // heads
        numbers = kv_heads * (key_size + (optional("v_head_dim") or key_size))

    sliding, family = kinds.count("sliding_attention"), record.get("model_type")
    if not kinds and record.get("sliding_window") and record.get("use_sliding_window", True):
        if family in _ALL_SLIDE:
            sliding = layers
        elif family in _FULL_EVERY:
            period = record.get("sliding_window_pattern") or _FULL_EVERY[family]
            sliding = layers - layers // period
        elif record.get("max_window_layers") is not None:
            sliding = max(layers - record["max_window_layers"], 0)
        else:
            raise FormatError("config.json has a sliding_window, but no layer_types to say where.")
    return KVMemory(layers, numbers * itemsize, sliding, size("sliding_window") if sliding else 0)
