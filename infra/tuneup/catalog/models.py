"""The dimensions of the models that the example stacks name, so that their fit is known offline."""

from collections.abc import Mapping
from typing import Any

_SIZES = [
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "vocab_size",
    "max_position_embeddings",
]


def _model(model_type: str, *sizes: int, **others: object) -> dict[str, Any]:
    """A model's `config.json`, with `sizes` in the order of `_SIZES`."""
    named = dict(zip(_SIZES, sizes, strict=True))
    return {"model_type": model_type, **named, "dtype": "bfloat16", **others}


_GEMMA_2_9B = _model("gemma2", 42, 3584, 14336, 16, 256000, 8192, num_key_value_heads=8) | {
    "head_dim": 256,
    "sliding_window": 4096,
    "attn_logit_softcapping": 50.0,
    "final_logit_softcapping": 30.0,
}
_LLAMA_3_1_8B = _model("llama", 32, 4096, 14336, 32, 128256, 131072, num_key_value_heads=8)
_QWEN_2_5_7B = _model("qwen2", 28, 3584, 18944, 28, 152064, 32768, num_key_value_heads=4)
_SMOLLM_2_135M = _model("llama", 30, 576, 1536, 9, 49152, 8192, num_key_value_heads=3)
_BERT = _model("bert", 12, 768, 3072, 12, 28996, 512, dtype="float32")
_ROBERTA = _model("roberta", 12, 768, 3072, 12, 50265, 514, dtype="float32")
_CONFIGS = {
    "facebookai/roberta-base": _ROBERTA | {"type_vocab_size": 1, "pad_token_id": 1},
    "google-bert/bert-base-cased": _BERT,
    "google/gemma-2-9b": _GEMMA_2_9B | {"dtype": "float32"},
    "google/gemma-2-9b-it": _GEMMA_2_9B,
    "huggingfacetb/smollm2-135m-instruct": _SMOLLM_2_135M | {"tie_word_embeddings": True},
    "meta-llama/llama-3.1-8b": _LLAMA_3_1_8B,
    "meta-llama/llama-3.1-8b-instruct": _LLAMA_3_1_8B,
    "qwen/qwen2.5-7b-instruct": _QWEN_2_5_7B,
}


def bundled_config(model: str) -> Mapping[str, Any] | None:
    """The part of a hub model's `config.json` that decides its size."""
    return _CONFIGS.get(model.lower())
