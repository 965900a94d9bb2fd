"""Translate between `ModelConfig` and Hugging Face's config.json, for each family of models."""

from collections.abc import Mapping
from typing import Any

from tokenbook.core.config import ModelConfig
from tokenbook.core.errors import FormatError, InputError, check_integer
from tokenbook.model.hf.rope import scaling_from_json, scaling_to_json

Record = Mapping[str, Any]
_MOST_LAYERS = 10_000

# The families with Llama's block: the name of each in `transformers`, and its own defaults there.
_QWEN = {"sliding_window": 4096, "max_window_layers": 28, "num_key_value_heads": 32}
_SMOLLM3 = {"tie_word_embeddings": True, "num_key_value_heads": 4, "rope_theta": 2e6}
_FAMILIES: dict[str, tuple[str, Record]] = {
    "llama": ("Llama", {}),
    "mistral": ("Mistral", {"sliding_window": 4096, "num_key_value_heads": 8}),
    "qwen2": ("Qwen2", _QWEN),
    "qwen3": ("Qwen3", _QWEN | {"head_dim": 128}),
    "smollm3": ("SmolLM3", _SMOLLM3),
}


def architecture(config: ModelConfig) -> str:
    """The model type, such as "llama". A mixture runs here, but has no Hugging Face form."""
    variant = (config.norm, config.positions, config.feed_forward)
    names = "bias", "qkv_bias", "qk_norm", "nope_layers", "sliding_window", "global_layers"
    used, windows = {name for name in names if getattr(config, name)}, set(names[-2:])
    if variant == ("rms", "rotary", "swiglu"):
        if used <= {"bias"} and config.width % config.heads == 0:
            return "llama"
        if used == {"sliding_window"}:
            return "mistral"
        if used - windows == {"qkv_bias"}:
            return "qwen2"
        if used - windows == {"qk_norm"}:
            return "qwen3"
        if used and used - windows <= {"nope_layers", "bias"} and used != {"bias"}:
            return "smollm3"
    multi_head = config.kv_heads == config.heads and config.heads * config.head_size == config.width
    if variant == ("layer", "learned", "gelu") and used == {"bias"} and multi_head:
        return "gpt2"
    raise InputError(
        "Only a model with all the choices of one family, such as Llama or GPT-2, can be saved."
    )


def config_to_json(config: ModelConfig) -> dict[str, Any]:
    """The settings under the names that `transformers` reads."""
    shared = {"vocab_size": config.vocab_size, "tie_word_embeddings": config.tied_head}
    if (family := architecture(config)) == "gpt2":
        return shared | {
            "model_type": "gpt2",
            "architectures": ["GPT2LMHeadModel"],
            "n_embd": config.width,
            "n_layer": config.layers,
            "n_head": config.heads,
            "n_inner": config.hidden_width,
            "n_positions": config.window,
            "activation_function": "gelu_new",
            "layer_norm_epsilon": config.norm_eps,
        }
    record = shared | {
        "model_type": family,
        "architectures": [f"{_FAMILIES[family][0]}ForCausalLM"],
        "hidden_size": config.width,
        "num_hidden_layers": config.layers,
        "num_attention_heads": config.heads,
        "num_key_value_heads": config.kv_heads,
        "head_dim": config.head_size,
        "intermediate_size": config.hidden_width,
        "max_position_embeddings": config.window,
        "hidden_act": "silu",
        "attention_bias": config.bias,
        "mlp_bias": config.bias,
        "rms_norm_eps": config.norm_eps,
        "rope_theta": config.rope_theta,
    }
    layers = [config.of_layer(n) for n in range(config.layers)]
    if config.rope_scaling:
        record["rope_scaling"] = scaling_to_json(config.rope_scaling)
    if family != "llama":
        record["sliding_window"] = config.sliding_window
    if family not in ("llama", "mistral"):
        record["use_sliding_window"] = config.sliding_window is not None
        kinds = ("sliding" if layer.sliding_window else "full" for layer in layers)
        record["layer_types"] = [f"{kind}_attention" for kind in kinds]
    if family == "smollm3":
        record["no_rope_layers"] = [int(not layer.nope_layers) for layer in layers]
        record["pad_token_id"] = None  # the default there may be outside this vocabulary
    return record


def config_from_json(record: Record) -> ModelConfig:
    """Read a config.json. A setting that would change the model's output is never ignored."""
    require_setting(record.get("model_type"), "model_type", *_FAMILIES, "gpt2")
    require_setting(record.get("quantization_config"), "quantization_config", None)
    require_setting(
        record.get("auto_map") or None, "auto_map", None
    )  # the model is someone's own code
    require_setting(record.get("is_causal", True), "is_causal", True)
    if record["model_type"] in ("llama", "gpt2"):
        require_setting(record.get("sliding_window"), "sliding_window", None)
    try:
        return _gpt2(record) if record["model_type"] == "gpt2" else _llama(record)
    except KeyError as error:
        raise FormatError(f"config.json lacks the setting {error}.") from None
    except (InputError, TypeError, AttributeError, IndexError, ZeroDivisionError) as error:
        raise FormatError(f"config.json has a bad value: {error}") from None


def require_setting(value: object, name: str, *supported: object) -> None:
    """Refuse a value in config.json that would need other equations than ours."""
    if value not in supported:
        raise FormatError(
            f"config.json sets {name} to {value!r}, which Tokenbook does not support. "
            f"It supports {' or '.join(map(repr, supported))}."
        )


def _llama(record: Record) -> ModelConfig:
    family = record["model_type"]
    record = {**_FAMILIES[family][1], **record}
    nested = record.get("rope_scaling") or record.get("rope_parameters") or {}
    rope = {"rope_theta": 10_000.0, **record, **nested}  # the order that `transformers` follows
    kind = rope.get("rope_type", nested.get("type", "default"))
    require_setting(kind, "rope_type", "default", "linear", "llama3", "yarn")
    require_setting(nested.get("full_attention"), "rotary settings for each kind of layer", None)
    require_setting(nested.get("mscale_all_dim"), "mscale_all_dim", None)
    require_setting(nested.get("truncate", True), "truncate", True)
    require_setting(rope.get("partial_rotary_factor", 1), "partial_rotary_factor", 1)
    require_setting(record.get("rope_interleaved", False), "rope_interleaved", False)
    require_setting(record.get("hidden_act", "silu"), "hidden_act", "silu", "swish")
    bias = record.get("attention_bias", False) and family not in ("mistral", "qwen2")
    require_setting(record.get("mlp_bias", False), "mlp_bias", bias)
    scaling, window = scaling_from_json(kind, rope), record["max_position_embeddings"]
    if scaling and scaling.kind == "yarn":  # Qwen's instructions add it, and leave the window
        check_integer("max_position_embeddings", window, 1)
        window = max(window, int(scaling.factor * scaling.original_window))
    heads = record["num_attention_heads"]
    return ModelConfig(
        vocab_size=record["vocab_size"],
        width=record["hidden_size"],
        layers=record["num_hidden_layers"],
        heads=heads,
        kv_heads=record.get("num_key_value_heads") or heads,
        head_size=record.get("head_dim") or record["hidden_size"] // heads,
        hidden_width=record["intermediate_size"],
        window=window,
        bias=bool(bias),
        tied_head=bool(record.get("tie_word_embeddings", False)),
        rope_theta=rope["rope_theta"],
        norm_eps=record.get("rms_norm_eps", 1e-6),
        rope_scaling=scaling,
        qkv_bias=family == "qwen2",
        qk_norm=family == "qwen3",
        **_kinds_of_layer(record),
    )


def _kinds_of_layer(record: Record) -> dict[str, Any]:
    """Which layers rotate nothing, and which have a sliding window."""
    family, kinds = record["model_type"], record.get("layer_types")
    for kind in kinds or ():
        sliding = [] if family in ("llama", "mistral") else ["sliding_attention"]
        require_setting(kind, "layer_types", "full_attention", *sliding)
    if family in ("llama", "mistral"):
        return {"sliding_window": record.get("sliding_window")}
    check_integer("num_hidden_layers", record["num_hidden_layers"], 1, _MOST_LAYERS)
    layers, nope = range(record["num_hidden_layers"]), []
    if family == "smollm3":  # despite its name, `no_rope_layers` has a 1 for each that rotates
        every = record.get("no_rope_layer_interval", 4)
        rotates = record.get("no_rope_layers") or [(n + 1) % every for n in layers]
        nope = [n for n in layers if not rotates[n]]
    window = record.get("sliding_window") if record.get("use_sliding_window") else None
    if kinds:
        full = [n for n in layers if kinds[n] == "full_attention"]
        if len(full) < len(layers) and not window:
            raise InputError("layer_types names a sliding window, and none is switched on.")
    elif family == "smollm3":
        full = [n for n in layers if n not in nope]
    else:
        full = list(layers[: record["max_window_layers"]])
    if not window or len(full) == len(layers):
        return {"nope_layers": nope}
    return {"nope_layers": nope, "sliding_window": window, "global_layers": full}


def _gpt2(record: Record) -> ModelConfig:
    activation = record.get("activation_function", "gelu_new")
    require_setting(activation, "activation_function", "gelu_new", "gelu_pytorch_tanh")
    require_setting(record.get("scale_attn_weights", True), "scale_attn_weights", True)
    for name in "scale_attn_by_inverse_layer_idx", "add_cross_attention":
        require_setting(record.get(name, False), name, False)
    return ModelConfig(
        vocab_size=record["vocab_size"],
        width=record["n_embd"],
        layers=record["n_layer"],
        heads=record["n_head"],
        kv_heads=record["n_head"],
        head_size=record["n_embd"] // record["n_head"],
        hidden_width=record.get("n_inner") or 4 * record["n_embd"],
        window=record["n_positions"],
        norm="layer",
        positions="learned",
        feed_forward="gelu",
        bias=True,
        tied_head=bool(record.get("tie_word_embeddings", True)),
        norm_eps=record.get("layer_norm_epsilon", 1e-5),
    )
