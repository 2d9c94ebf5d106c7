"""The tensors that one forward and backward pass makes, counted from transformers' code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tuneup_trainer.sizing.architecture import Architecture, Linear
from tuneup_trainer.spec.recipe import Lora

FP32 = 4
QUERIES_AT_ONCE = {"cuda": 512, "cpu": 128}
"""In the fast path's own attention."""
Kernel = Literal["fused", "eager", "math", "flash", "blockwise"]
"""The last two are the fast path's. Eager and math hold a score for each pair of tokens."""


def takes_flash(head_size: int, capped: bool) -> bool:
    return head_size % 8 == 0 and head_size <= 256 and not capped


@dataclass(frozen=True)
class Pass:
    """The plain path. Figures are in bytes for one token, in rows of `width` tokens."""

    model: Architecture
    lora: Lora | None
    adapted: Sequence[Linear]
    """The layers of a block that have an adapter."""
    size: int
    """The bytes of a number in the run's precision."""
    kernel: Kernel
    width: int

    @property
    def stream(self) -> int:
        """A block's input. Autocast leaves it in fp32 after fp32 embeddings or a LayerNorm."""
        wide = self.lora is None or self.model.is_encoder
        return self.model.hidden * (FP32 if wide else self.size)

    @property
    def kept(self) -> int:
        """What a block keeps for the backward pass."""
        return self._attention_kept + self._mlp_kept

    @property
    def kept_in_all_blocks(self) -> int:
        return self.model.layers * self.kept

    @property
    def peak(self) -> int:
        """The most that a block holds while its gradients are worked out."""
        model = self.model
        in_mlp = self.kept + 2 * model.intermediate * self.size
        ends_with_norm = model.is_encoder or model.family.norms > 2
        in_norm = self.kept + 4 * model.hidden * FP32 * ends_with_norm
        # Softmax's two gradients, less the rounded probabilities, which are gone by then.
        scores = self._scores * (2 * FP32 - self.size * (self.kernel == "eager" and self.size < 4))
        in_attention = self._attention_kept + scores + 4 * self._queries
        return max(in_mlp, in_norm, in_attention) + 2 * self.stream

    @property
    def inference(self) -> int:
        """The most that a block holds when there are no gradients."""
        in_attention = self._scores * (self.size + 2 * FP32) + 5 * self._queries
        return max(in_attention, 5 * self.model.intermediate * self.size) + 4 * self.stream

    @property
    def cache(self) -> int:
        """The keys and values that generating keeps."""
        model = self.model
        return 2 * model.layers * model.kv_heads * model.head_size * self.stream // model.hidden

    @property
    def mask(self) -> int:
        size = self.stream // self.model.hidden if self.kernel == "eager" else 1
        return self.width * size * (2 if self.model.window else 1)

    @property
    def logits(self) -> int:
        """The log-probabilities, their gradient and the logits' gradient are all in fp32."""
        return self.model.vocabulary * (3 * FP32 + self.size * self.model.caps_logits)

    @property
    def logits_in_forward(self) -> int:
        return self.model.vocabulary * self.size * (1 + self.model.caps_logits)

    def in_block(self, tokens: int) -> int:
        """The peak for a whole micro-batch."""
        return self.peak * tokens

    @property
    def _queries(self) -> int:
        return self.model.heads * self.model.head_size * self.size

    @property
    def _scores(self) -> int:
        return self.model.heads * self.width if self.kernel in ("eager", "math") else 0

    @property
    def _norm(self) -> int:
        """For each number: the input in fp32, and for a trained RMSNorm its scaled copy."""
        return FP32 * (1 if self.lora or self.model.is_encoder else 2)

    @property
    def _copies_inputs(self) -> bool:
        """Autocast rounds an fp32 input once for each layer that reads it."""
        return self.stream > self.model.hidden * self.size or self.model.is_encoder

    @property
    def _attention_kept(self) -> int:
        model, size = self.model, self.size
        if self.kernel == "fused":
            # A padded batch has a mask, and for that the keys and values are repeated.
            attention = 4 * self._queries + self.width * size
        elif self.kernel == "math":
            attention = 3 * self._queries * FP32 // size + self._scores * FP32
        else:
            rounded = size * (size < FP32) + size * model.caps_attention
            dropout = (FP32 + size) * model.is_encoder
            attention = 3 * self._queries + self._scores * (FP32 + rounded + dropout)
        heads = (model.heads + model.kv_heads) * model.head_size * model.family.head_norms
        return attention + heads * self._norm + self._half_block("attention", "self_attn")

    @property
    def _mlp_kept(self) -> int:
        gated = 1 if self.model.is_encoder else 3
        inside = gated * self.model.intermediate * self.size
        return inside + self._half_block("mlp", "intermediate", "output")

    def _half_block(self, *parts: str) -> int:
        """Its norms, an encoder's dropout mask, and the inputs of the layers that learn."""
        model, lora = self.model, self.lora
        norms = model.hidden * (model.family.norms // 2 * self._norm + model.is_encoder)
        layers = [x for x in (self.adapted if lora else model.linears) if x.path.startswith(parts)]
        inputs = [(x.inputs, x.name in ("o_proj", "down_proj")) for x in layers]
        if lora and lora.dropout:
            kept = sum(width * (self.size + 1) for width, _ in inputs)
        else:
            shared = inputs if self._copies_inputs else set(inputs)
            kept = sum(width * self.size for width, _ in shared)
        if lora:
            kept += len(layers) * lora.rank * self.size
        if lora and lora.dora:
            kept += sum(x.outputs * (FP32 + self.size) + x.inputs * self.size for x in layers)
        return norms + kept


class PackedPass(Pass):
    """The fast path, uncompiled. Compiling keeps the same tensors, and makes fewer on the way."""

    @property
    def kept_in_all_blocks(self) -> int:
        """An encoder's last MLP takes only each example's first token."""
        return super().kept_in_all_blocks - self._mlp_kept * self.model.is_encoder

    @property
    def peak(self) -> int:
        in_mlp = (1 if self.model.is_encoder else 2) * self.model.intermediate * self.size
        in_norm = (1 if self.model.is_encoder else 4) * self.model.hidden * FP32
        return self.kept + max(in_mlp, in_norm) + 2 * self.stream

    @property
    def inference(self) -> int:
        return 3 * self.model.intermediate * self.size + 4 * self.stream

    @property
    def mask(self) -> int:
        return 0

    @property
    def logits(self) -> int:
        """A frozen head's are there as they came, in fp32, and as their gradient."""
        frozen = self.model.vocabulary * (FP32 + 2 * self.size * (1 + self.model.caps_logits))
        return frozen if self._head_is_frozen else super().logits

    @property
    def logits_in_forward(self) -> int:
        return self.logits if self._head_is_frozen else super().logits_in_forward

    def in_block(self, tokens: int) -> int:
        queries = min(self.width, QUERIES_AT_ONCE["cuda"]) * (self.kernel == "blockwise")
        scores = self.model.heads * queries * self.width * (4 + self.model.caps_attention)
        in_attention = self._attention_kept + 4 * self._queries + 2 * self.stream
        return max(self.peak * tokens, in_attention * tokens + scores * self.size)

    @property
    def _head_is_frozen(self) -> bool:
        return bool(self.lora and not {"lm_head", "embed_tokens"} & set(self.lora.target_names))

    @property
    def _norm(self) -> int:
        return self.stream // self.model.hidden

    @property
    def _copies_inputs(self) -> bool:
        return False

    @property
    def _attention_kept(self) -> int:
        model = self.model
        keys = model.kv_heads * model.head_size * self.size
        # The output is kept too, unless it is the very input that o_proj keeps.
        attention = 4 * self._queries if self.kernel == "fused" else self._queries + 2 * keys
        if self.kernel == "flash" and (lora := self.lora):
            shares = not lora.dropout and any(x.name == "o_proj" for x in self.adapted)
            attention += self._queries * (not shares)
        # Norms keep their inputs, and values that are a view keep the rest of their tensor.
        unturned = (self._queries + keys) * (model.family.head_norms or model.family.fused)
        return attention + unturned + self._half_block("attention", "self_attn")

    @property
    def _mlp_kept(self) -> int:
        gate = self.model.intermediate * self.size * (not self.model.is_encoder)
        return super()._mlp_kept - gate
