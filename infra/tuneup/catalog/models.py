"""The dimensions of the models that the example stacks name, so that their fit is known offline."""

from collections.abc import Mapping
from typing import Any


def _model(
    model_type: str,
    *,
    layers: int,
    hidden: int,
    intermediate: int,
    heads: int,
    vocabulary: int,
    positions: int,
    dtype: str = "bfloat16",
    **others: object,
) -> dict[str, Any]:
    return {
        "model_type": model_type,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_attention_heads": heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": positions,
        "dtype": dtype,
        **others,
    }


_GEMMA_2_9B = _model(
    "gemma2",
    layers=42,
    hidden=3584,
    intermediate=14336,
    heads=16,
    vocabulary=256000,
    positions=8192,
    num_key_value_heads=8,
    head_dim=256,
    sliding_window=4096,
    attn_logit_softcapping=50.0,
    final_logit_softcapping=30.0,
)
_LLAMA_3_1_8B = _model(
    "llama",
    layers=32,
    hidden=4096,
    intermediate=14336,
    heads=32,
    vocabulary=128256,
    positions=131072,
    num_key_value_heads=8,
)
_BERT = _model(
    "bert",
    layers=12,
    hidden=768,
    intermediate=3072,
    heads=12,
    vocabulary=28996,
    positions=512,
    dtype="float32",
)
_CONFIGS = {
    "facebookai/roberta-base": _BERT
    | {"model_type": "roberta", "vocab_size": 50265, "max_position_embeddings": 514}
    | {"type_vocab_size": 1, "pad_token_id": 1},
    "google-bert/bert-base-cased": _BERT,
    "google/gemma-2-9b": _GEMMA_2_9B | {"dtype": "float32"},
    "google/gemma-2-9b-it": _GEMMA_2_9B,
    "huggingfacetb/smollm2-135m-instruct": _model(
        "llama",
        layers=30,
        hidden=576,
        intermediate=1536,
        heads=9,
        vocabulary=49152,
        positions=8192,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    ),
    "meta-llama/llama-3.1-8b": _LLAMA_3_1_8B,
    "meta-llama/llama-3.1-8b-instruct": _LLAMA_3_1_8B,
    "qwen/qwen2.5-7b-instruct": _model(
        "qwen2",
        layers=28,
        hidden=3584,
        intermediate=18944,
        heads=28,
        vocabulary=152064,
        positions=32768,
        num_key_value_heads=4,
    ),
}


def bundled_config(model: str) -> Mapping[str, Any] | None:
    """The part of a hub model's `config.json` that decides its size."""
    return _CONFIGS.get(model.lower())
