"""A model's dimensions and layers, read from its `config.json`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Family:
    """What transformers' code for a model type does that its config does not say."""

    norm: Literal["llama", "gemma", "layer"] = "llama"
    """The kind of norm: Llama's RMSNorm, Gemma's (which scales in fp32), or LayerNorm."""
    norms: int = 2
    """How many norms each block has."""
    head_norms: bool = False
    qkv_bias: bool = False
    fused: bool = False
    """Whether queries, keys and values share one layer, as do the MLP's gate and its input."""
    tied: bool = False
    """Whether the output layer shares the embeddings' weights, if the config does not say."""


_ENCODER = Family(norm="layer", qkv_bias=True)
FAMILIES = {
    "bert": _ENCODER,
    "gemma": Family(norm="gemma", tied=True),
    "gemma2": Family(norm="gemma", norms=4, tied=True),
    "gemma3_text": Family(norm="gemma", norms=4, head_norms=True, tied=True),
    "llama": Family(),
    "mistral": Family(),
    "phi3": Family(fused=True),
    "qwen2": Family(qkv_bias=True),
    "qwen3": Family(head_norms=True),
    "roberta": _ENCODER,
    "xlm-roberta": _ENCODER,
}
CAPPING_LOGITS = ("gemma2", "gemma3_text")
"""The model types whose code applies `final_logit_softcapping`."""
ENCODERS = ("bert", "distilbert", "roberta", "xlm-roberta")
_FAST_ACTIVATIONS = (None, "silu", "gelu_pytorch_tanh")  # Each family's default is one of them.


def has_fast_path(config: Mapping[str, Any], trust_remote_code: bool) -> bool:
    if trust_remote_code and config.get("auto_map"):
        return False
    if config.get("model_type") in ENCODERS:
        return not (config.get("is_decoder") or config.get("chunk_size_feed_forward"))
    text = config.get("text_config") or config
    return (
        config.get("model_type") in (*FAMILIES, "gemma3")
        and (text.get("hidden_activation") or text.get("hidden_act")) in _FAST_ACTIVATIONS
        and not text.get("attention_dropout")
        and not text.get("use_bidirectional_attention")
    )


@dataclass(frozen=True)
class Linear:
    path: str
    """The layer's name within its block, such as `self_attn.q_proj`."""
    inputs: int
    outputs: int
    bias: bool = False

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def parameters(self) -> int:
        return self.inputs * self.outputs + (self.outputs if self.bias else 0)


@dataclass
class Architecture:
    """A model's sizes. Its totals are worked out when it is made, so never assign to a field."""

    model_type: str
    layers: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    positions: int
    """The longest input that it takes."""
    tied: bool
    attention_bias: bool
    mlp_bias: bool
    token_types: int
    window: int | None
    """How far back its sliding layers look, if it has any."""
    caps_attention: bool
    caps_logits: bool
    stored_bytes: int
    """The size of one weight in the model's files."""

    def __post_init__(self) -> None:
        self.family, hidden = FAMILIES[self.model_type], self.hidden
        self.is_encoder = self.family.norm == "layer"
        if self.is_encoder:  # Its head is the pooler, and its norms have biases.
            rows, norm = self.vocabulary + self.positions + self.token_types, 2 * hidden
            self.head_parameters = (hidden + 1) * hidden
        else:
            rows, norm = self.vocabulary, hidden
            self.head_parameters = 0 if self.tied else self.vocabulary * hidden
        self.embedding_parameters = rows * hidden
        norms = self.family.norms * norm + (2 * self.head_size if self.family.head_norms else 0)
        self.block_parameters = sum(linear.parameters for linear in self.linears) + norms
        blocks = self.layers * self.block_parameters
        self.parameters = self.embedding_parameters + blocks + norm + self.head_parameters

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Architecture | None":
        """None for another family, for weights that are stored quantized, or for an odd config."""
        model_type = config.get("model_type")
        family = FAMILIES.get(model_type) if isinstance(model_type, str) else None
        if family is None or config.get("quantization_config") or config.get("is_decoder"):
            return None

        def size(key: str, default: int | None = None) -> int:
            value = config.get(key) or default
            if type(value) is not int or not 0 < value < 2**31:
                raise ValueError(key)
            return value

        try:
            hidden, heads = size("hidden_size"), size("num_attention_heads")
            head_size = {"gemma": 256, "gemma2": 256, "gemma3_text": 256, "qwen3": 128}
            slides = config.get("sliding_window") and config.get("use_sliding_window", True)
            stored = config.get("dtype") or config.get("torch_dtype")
            return cls(
                model_type=str(model_type),
                layers=size("num_hidden_layers"),
                hidden=hidden,
                intermediate=size("intermediate_size"),
                heads=heads,
                kv_heads=size("num_key_value_heads", heads),
                head_size=size("head_dim", head_size.get(str(model_type), hidden // heads)),
                vocabulary=size("vocab_size"),
                positions=size("max_position_embeddings"),
                tied=bool(config.get("tie_word_embeddings", family.tied)),
                attention_bias=bool(config.get("attention_bias")),
                mlp_bias=bool(config.get("mlp_bias")),
                token_types=size("type_vocab_size", 2),
                window=size("sliding_window") if slides else None,
                caps_attention=bool(config.get("attn_logit_softcapping", model_type == "gemma2")),
                caps_logits=bool(config.get("final_logit_softcapping", model_type == "gemma2")),
                stored_bytes=2 if stored in ("bfloat16", "float16") else 4,
            )
        except ValueError:
            return None

    @property
    def linears(self) -> list[Linear]:
        """The linear layers of one block, in the order in which they run."""
        hidden, wide = self.hidden, self.intermediate
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        if self.is_encoder:
            attention = ["self.query", "self.key", "self.value", "output.dense"]
            return [
                *(Linear(f"attention.{path}", hidden, hidden, True) for path in attention),
                Linear("intermediate.dense", hidden, wide, True),
                Linear("output.dense", wide, hidden, True),
            ]
        reading, widening = {"q": queries, "k": keys, "v": keys}, {"gate": wide, "up": wide}
        if self.family.fused:
            reading, widening = {"qkv": queries + 2 * keys}, {"gate_up": 2 * wide}
        bias = self.family.qkv_bias or self.attention_bias
        return [
            *(Linear(f"self_attn.{n}_proj", hidden, out, bias) for n, out in reading.items()),
            Linear("self_attn.o_proj", queries, hidden, self.attention_bias),
            *(Linear(f"mlp.{n}_proj", hidden, out, self.mlp_bias) for n, out in widening.items()),
            Linear("mlp.down_proj", wide, hidden, self.mlp_bias),
        ]

    @property
    def block_paths(self) -> list[str]:
        """The full name of each block."""
        base = self.model_type.removeprefix("xlm-")
        blocks = f"{base}.encoder.layer" if self.is_encoder else "model.layers"
        return [f"{blocks}.{number}" for number in range(self.layers)]
