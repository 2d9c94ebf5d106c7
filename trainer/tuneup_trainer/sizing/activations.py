"""The tensors that one forward and backward pass makes, counted from transformers' code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tuneup_trainer.sizing.architecture import Architecture, Linear
from tuneup_trainer.spec.recipe import Lora

FP32 = 4
QUERIES_AT_ONCE = {"cuda": 512, "cpu": 128}
"""How many queries the fast path's blockwise attention scores at a time."""
Kernel = Literal["fused", "eager", "math", "flash", "blockwise"]
"""Attention kernels. The last two are the fast path's.

Only eager and math hold a score for each pair of tokens.
"""


def takes_flash(head_size: int, capped: bool) -> bool:
    return head_size % 8 == 0 and head_size <= 256 and not capped


@dataclass
class Pass:
    """A pass through transformers' own code, in bytes for one token of a row `width` long."""

    model: Architecture
    lora: Lora | None
    adapted: Sequence[Linear]
    """The layers of a block that have an adapter."""
    size: int
    """The bytes of a number in the run's precision."""
    kernel: Kernel
    width: int

    def __post_init__(self) -> None:
        model, size = self.model, self.size
        # Autocast leaves the residual stream in fp32 after fp32 embeddings or a LayerNorm.
        self._stream_size = FP32 if self.lora is None or model.is_encoder else size
        self.stream = model.hidden * self._stream_size
        self.cache = 2 * model.layers * model.kv_heads * model.head_size * self._stream_size
        """The keys and values that generating keeps."""
        mask_size = self._stream_size if self.kernel == "eager" else 1
        self.mask = self.width * mask_size * (2 if model.window else 1)
        self.logits = model.vocabulary * (3 * FP32 + (size if model.caps_logits else 0))
        """The loss's peak: log-probabilities, their gradient and the logits' gradient, in fp32."""
        self.logits_in_forward = model.vocabulary * size * (2 if model.caps_logits else 1)
        self.rounded = size if size < FP32 else 0
        """The 16-bit copy of an fp32 number. A run in fp32 makes none."""
        self._queries = model.heads * model.head_size * size
        self._scores = model.heads * self.width if self.kernel in ("eager", "math") else 0
        self._norm = FP32 * (1 if self.lora or model.is_encoder else 2)
        """What a norm keeps of each number: its fp32 input, and a trained RMSNorm a scaled copy."""
        self._copies_inputs = self._stream_size > size or model.is_encoder
        """Whether each layer keeps its own copy of an fp32 input, which autocast rounds for it."""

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
        in_norm = self.kept + (4 * model.hidden * FP32 if ends_with_norm else 0)
        # Softmax has two gradients. By then, eager attention has freed its rounded probabilities.
        freed = self.rounded if self.kernel == "eager" else 0
        scores = self._scores * (2 * FP32 - freed)
        in_attention = self._attention_kept + scores + 4 * self._queries
        return max(in_mlp, in_norm, in_attention) + 2 * self.stream

    @property
    def inference(self) -> int:
        """The most that a block holds when there are no gradients."""
        in_attention = self._scores * (self.size + 2 * FP32) + 5 * self._queries
        return max(in_attention, 5 * self.model.intermediate * self.size) + 4 * self.stream

    def in_block(self, tokens: int) -> int:
        """The most that a block holds for a whole micro-batch of `tokens`."""
        return self.peak * tokens

    @property
    def _attention_kept(self) -> int:
        model, size = self.model, self.size
        if self.kernel == "fused":
            # A padded batch has a mask, and for that the keys and values are repeated.
            attention = 4 * self._queries + self.width * size
        elif self.kernel == "math":
            attention = 3 * self._queries * FP32 // size + self._scores * FP32
        else:
            rounded = self.rounded + (size if model.caps_attention else 0)
            dropout = FP32 + size if model.is_encoder else 0
            attention = 3 * self._queries + self._scores * (FP32 + rounded + dropout)
        if model.family.head_norms:
            attention += (model.heads + model.kv_heads) * model.head_size * self._norm
        return attention + self._half_block("attention", "self_attn")

    @property
    def _mlp_kept(self) -> int:
        gated = 1 if self.model.is_encoder else 3
        inside = gated * self.model.intermediate * self.size
        return inside + self._half_block("mlp", "intermediate", "output")

    def _half_block(self, *parts: str) -> int:
        """What attention or the MLP keeps: norms, any dropout mask, and trained layers' inputs."""
        model, lora = self.model, self.lora
        norms = model.hidden * (
            model.family.norms // 2 * self._norm + (1 if model.is_encoder else 0)
        )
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
    """A pass through the fast path, uncompiled. Compiling it never needs more memory."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.mask, self._norm, self._copies_inputs = 0, self._stream_size, False
        if self.lora and not {"lm_head", "embed_tokens"} & set(self.lora.target_names):
            # A frozen head holds its logits three times: as made, in fp32, and as their gradient.
            frozen = self.model.vocabulary * FP32 + 2 * self.logits_in_forward
            self.logits = self.logits_in_forward = frozen

    @property
    def kept_in_all_blocks(self) -> int:
        """An encoder's last MLP is left out, as it sees only each example's first token."""
        return super().kept_in_all_blocks - (self._mlp_kept if self.model.is_encoder else 0)

    @property
    def peak(self) -> int:
        in_mlp = (1 if self.model.is_encoder else 2) * self.model.intermediate * self.size
        in_norm = (1 if self.model.is_encoder else 4) * self.model.hidden * FP32
        return self.kept + max(in_mlp, in_norm) + 2 * self.stream

    @property
    def inference(self) -> int:
        return 3 * self.model.intermediate * self.size + 4 * self.stream

    def in_block(self, tokens: int) -> int:
        queries = min(self.width, QUERIES_AT_ONCE["cuda"]) if self.kernel == "blockwise" else 0
        scores = self.model.heads * queries * self.width * (5 if self.model.caps_attention else 4)
        in_attention = self._attention_kept + 4 * self._queries + 2 * self.stream
        return max(self.peak * tokens, in_attention * tokens + scores * self.size)

    @property
    def _attention_kept(self) -> int:
        model = self.model
        keys = model.kv_heads * model.head_size * self.size
        attention = 4 * self._queries if self.kernel == "fused" else self._queries + 2 * keys
        # Flash keeps its output, which costs nothing more if o_proj keeps the same tensor.
        lora, adapts_output = self.lora, any(x.name == "o_proj" for x in self.adapted)
        if self.kernel == "flash" and lora and (lora.dropout or not adapts_output):
            attention += self._queries
        # Queries and keys also survive unrotated: as a norm's input, or in one tensor with values.
        if model.family.head_norms or model.family.fused:
            attention += self._queries + keys
        return attention + self._half_block("attention", "self_attn")

    @property
    def _mlp_kept(self) -> int:
        gate = 0 if self.model.is_encoder else self.model.intermediate * self.size
        return super()._mlp_kept - gate
