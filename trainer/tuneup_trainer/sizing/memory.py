"""The memory and disk that a run needs. Preflight and the trainer both decide by this."""

import math
import re
from dataclasses import dataclass, replace

from tuneup_trainer.sizing.activations import FP32, Kernel, PackedPass, Pass, takes_flash
from tuneup_trainer.sizing.adapter import Adapter, EarlierAdapter
from tuneup_trainer.sizing.answers import AnswerRoom, limit_for_scoring
from tuneup_trainer.sizing.architecture import Architecture
from tuneup_trainer.sizing.blocks import Block
from tuneup_trainer.sizing.families import WITHOUT_CHECKPOINTING, WITHOUT_SDPA, runs_own_code
from tuneup_trainer.sizing.stored import NF4, quantization
from tuneup_trainer.sizing.targets import READ_DIRECTLY
from tuneup_trainer.spec.outputs import DataRecord
from tuneup_trainer.spec.precision import Device, Precision
from tuneup_trainer.spec.run import RunOptions

GIB = 2**30
ASSUMED_LENGTH = 2048
"""Without `max_length`, a preview that has not seen every row sizes for at least this."""
MICRO_BATCH_TOKENS = {"cuda": 2048, "cpu": 1024}

# Allowances for what no trace of tensors shows.
_CUDA_CONTEXT = int(0.6 * GIB)
_NCCL_BUFFERS = GIB // 2
_HEADROOM_ON_STATE, _HEADROOM_ON_PASS = 0.01, 0.2
_PROCESS = {"cuda": 3 * GIB, "cpu": GIB}
_SAVED_SHARD = 2 * 10**9
_OTHER_FILES = GIB // 2

_LOGITS_AT_ONCE = {"cuda": 2**26, "cpu": 2**24}
_NF4_BYTES = 0.5 + 1 / 64 + 4 / (64 * 256)  # With a scale for each block, and for each 256 scales.
_CHECKPOINT_BYTES = 3 * FP32  # A weight and Adam's two moments.
_UPLOAD_BYTES_A_SECOND = 50e6


@dataclass(frozen=True)
class Layout:
    """How a step is fitted into memory."""

    micro_batch_tokens: int
    activation_checkpointing: bool
    sharded: bool = False


@dataclass(frozen=True)
class Peak:
    """Bytes on one device, at the moment when there are most."""

    phase: str
    state: int
    """Weights, gradients and the optimizer's moments."""
    passing: int
    """Activations, and other tensors that last for one pass."""
    context: int = 0

    @property
    def tensors(self) -> int:
        """The bytes in tensors. PyTorch calls them allocated, and a trace can check them."""
        return self.state + self.passing

    @property
    def total(self) -> int:
        """All bytes, with headroom for the allocator's rounding and fragments."""
        headroom = int(_HEADROOM_ON_STATE * self.state + _HEADROOM_ON_PASS * self.passing)
        return self.tensors + headroom + self.context


def longest_example(data: DataRecord, max_length: int) -> int:
    lengths = [part.lengths.get("max", max_length) for part in (data.train, data.eval) if part]
    return min(max(lengths), max_length)


def logit_rows(vocabulary: int, run: RunOptions, device: Device) -> int | None:
    """How many tokens' logits the trainer makes at once, or None for all of a micro-batch's."""
    # Working in parts means calling the output layer directly, so it must be known and frozen.
    if not run.lora or run.trust_remote_code or not run.task_spec.generates:
        return None
    return max(_LOGITS_AT_ONCE[device] // max(vocabulary, 1), 1)


@dataclass
class SizedRun:
    """Estimates the memory and disk of one run on one kind of device. Vary it with `replace`."""

    model: Architecture
    run: RunOptions
    device: Device
    precision: Precision
    longest: int
    """Tokens in the longest example."""
    processes: int = 1
    flash: bool = True
    """Whether the GPU has the flash kernel, as those with bf16 do."""
    earlier: EarlierAdapter | None = None
    """The adapter in `lora.start_from`. Without it, that is taken to be the default one."""

    def __post_init__(self) -> None:
        model, lora = self.model, self.run.lora
        self._adapter = Adapter.of(model, lora, self.earlier) if lora else None
        self._size = FP32 if self.precision == "fp32" else 2
        self._weight_size = self._size if lora else FP32
        self._packs = self.run.kernels != "plain"
        self._sequences = 2 if self.run.task_spec.has_pairs else 1
        """How many sequences an example has. They are never in different micro-batches."""
        self.is_quantized = bool(self.run.train.quantize or quantization(model.config) == NF4)
        """Whether the linear layers are held in 4 bits. Towers never are."""
        self._runs_own_code = runs_own_code(model.config, self.run.trust_remote_code)
        layers = (layer for block in model.blocks for layer in block.linears)
        self._largest_layer = max((layer.parameters for layer in layers), default=0)
        self._largest_block = max(block.parameters for block in model.blocks)
        self._table = model.sizes.vocabulary * model.sizes.hidden
        keeps_head = self.run.task_spec.generates or model.is_encoder
        self._parameters = model.parameters - (0 if keeps_head else model.in_head)
        """How many weights are loaded. A decoder that does not generate drops its output layer."""

    def peak(self, layout: Layout) -> Peak:
        phases = [self.step(*shape, layout) for shape in self.micro_batches(layout)]
        if self.run.data.eval is not False:
            phases.append(self._evaluating(layout))
        if self.run.export.merged and not layout.sharded:
            phases.append(self.merging)
        context = _CUDA_CONTEXT + (_NCCL_BUFFERS if self.processes > 1 else 0)
        worst = max(phases, key=lambda phase: phase.total)
        return replace(worst, context=context if self.device == "cuda" else 0)

    def micro_batches(self, layout: Layout) -> set[tuple[int, int]]:
        """The tokens and row width of each micro-batch that could be the largest.

        With padding, shorter rows can fill the token budget better than the longest ones do.
        """
        longest, together = self.longest, self._sequences
        examples = together * math.ceil(self.run.train.batch_size / self.processes)
        if self._packs:
            tokens = max(layout.micro_batch_tokens, together * longest)
            return {(min(tokens, examples * longest), longest)}
        full = max(layout.micro_batch_tokens // longest, together)
        shapes = {(min(full, examples) * longest, longest)}
        if examples > full and (width := layout.micro_batch_tokens // (full + 1)):
            shapes.add(((full + 1) * width, width))
        return shapes

    def step(self, tokens: int, width: int, layout: Layout) -> Peak:
        """The peak of the worst micro-batch: every token has loss, and gradients already exist."""
        model, passes = self.model, self._passes(width)
        each, hidden = passes[-1], model.sizes.hidden
        can_recompute = model.sizes.model_type not in WITHOUT_CHECKPOINTING
        recomputes = layout.activation_checkpointing and can_recompute
        # The backward pass keeps a rounded copy of each trained weight that is not recomputed.
        rounding, trains_head = each.rounded, self.run.task_spec.generates and not self.run.lora
        head = self._table if trains_head else 0
        blocks = self.trained if self.run.lora else model.in_blocks - model.in_experts
        kept, held = model.layers * each.stream + each.mask, 0
        if not recomputes:
            counted = [(model.blocks[one.block], one) for one in passes]
            kept = sum(n * one.kept for n, one in counted) - each.unused_in_last_block + each.mask
            held = blocks * rounding + sum(n * one.merged_experts for n, one in counted)

        def beyond_what_is_kept(one: Pass) -> int:
            already = 0 if recomputes else one.kept * tokens + one.merged_experts
            return one.in_block(tokens) - already

        predicted = self._predicted(tokens)
        logits = predicted * model.sizes.vocabulary * self._size * (2 if model.caps_logits else 1)
        ends = tokens * (2 * each.stream + 2 * hidden * FP32)
        outside, in_blocks = self._gathered(layout)
        in_block = max(map(beyond_what_is_kept, passes))
        in_block += held + blocks * rounding // model.layers + self._layer_scratch
        forward = held + head * rounding + outside + in_blocks
        # A trained table's gradient is made whole, and a tied head's waits for the embeddings'.
        table = 0 if self.run.lora else self._table * FP32
        waiting = head * FP32 if model.tied or layout.sharded else 0
        through_head = outside + max(outside + in_blocks // 3, head * (rounding + FP32))
        # The peak may come in the last block, at the logits, in the loss, or on the way back
        # through the head or through a block.
        moments = [
            forward + max(one.inference for one in passes) * tokens,
            forward + ends + predicted * each.logits_in_forward,
            held + ends + head * rounding + predicted * each.logits,
            held + ends + logits + through_head,
            in_block + waiting + outside + in_blocks,
        ]
        # Or it comes last of all, with the embeddings' gradient.
        tables = 2 * table if model.tied else table
        last = max(tables + waiting + outside, 2 * outside if table else 0)
        return Peak("training", self._state(layout), max(kept * tokens + max(moments), last + ends))

    @property
    def merging(self) -> Peak:
        """The peak while merging: the model out of 4 bits, and peft's copies of one layer."""
        state = self.model.parameters * self._size + self.trained * FP32
        # Trained chat tokens are merged into a copy of the embeddings.
        largest = max(self._largest_layer, self._largest_stack, self._table // 6)
        return Peak("merging", state, largest * (2 * FP32 + 2 * self._size))

    def host(self, layout: Layout, processes_on_node: int) -> int:
        """Bytes of host memory on the leader's node. Files that are only mapped count as free."""
        loading = 0
        # Weights are mapped from their files, unless they must be converted or experts stacked.
        is_mapped = round(self.model.stored_size / self.model.parameters) == self._weight_size
        if layout.sharded and (self.model.in_experts or not is_mapped):
            loading = processes_on_node * self.model.parameters * self._weight_size
        saving = min(self._exported, _SAVED_SHARD)
        if layout.sharded and self.run.export.merged:
            saving += self.merging.tensors
        # One snapshot uploads while one waits. If uploads fall behind, a third is made beside them.
        policy, snapshot = self.run.checkpoint, self._checkpoint
        queue_up = policy.every_steps or snapshot > policy.every_seconds * _UPLOAD_BYTES_A_SECOND
        training = snapshot * (3 if queue_up else 2)
        on_device = self.peak(layout).total if self.device == "cpu" else 0
        each = _PROCESS[self.device] + on_device
        return processes_on_node * each + max(loading, training, saving)

    @property
    def disk(self) -> int:
        """Bytes of disk, without the data: the model, and a checkpoint or else the exports."""
        later = max(self._checkpoint, self._exported)
        return self.model.stored_size + later + _OTHER_FILES

    @property
    def trained(self) -> int:
        """How many weights learn."""
        return self._adapter.parameters if self._adapter else self._parameters

    @property
    def _checkpoint(self) -> int:
        """Its bytes. With `train.best` it holds the best step's weights too."""
        return self.trained * (_CHECKPOINT_BYTES + (FP32 if self.run.train.best else 0))

    @property
    def _in_4_bits(self) -> int:
        """How many weights bitsandbytes rounds."""
        model = self.model
        layers = ((n, layer) for block, n in model.blocks.items() for layer in block.linears)
        if model.sizes.state_size:
            layers = ((n, x) for n, x in layers if not re.fullmatch(READ_DIRECTLY, x.path))
        rounded = sum(n * layer.parameters for n, layer in layers)
        return rounded + (model.in_experts if self._runs_own_code else 0)

    @property
    def _largest_stack(self) -> int:
        return max((x.parameters for block in self.model.blocks for x in block.experts), default=0)

    @property
    def _layer_scratch(self) -> int:
        """Bytes in passing copies of one layer's weight: for its gradient, DoRA or 4 bits."""
        if not self._adapter:
            return max(self._largest_layer * (FP32 + self._size), self._largest_stack * FP32)
        copies = self._size if self.is_quantized else 0
        return self._largest_layer * (copies + (3 * FP32 if self._adapter.lora.dora else 0))

    @property
    def _exported(self) -> int:
        merged = self.model.parameters * self._size if self.run.export.merged else 0
        return self.trained * FP32 + merged

    def _state(self, layout: Layout) -> int:
        frozen = self._parameters * self._size if self.run.lora else 0
        if self.is_quantized:
            frozen -= int(self._in_4_bits * (self._size - _NF4_BYTES))
        if quantization(self.model.config) == NF4:  # Its publisher may have left more layers whole.
            frozen = max(frozen, self.model.stored_size)
        # In full tuning, a tower never gets a gradient, and so has no moments either.
        idle = 0 if self.run.lora else self.model.in_towers
        state = frozen + self.trained * FP32 + (self.trained - idle) * _CHECKPOINT_BYTES
        if layout.sharded:
            return state // self.processes
        # DDP keeps another copy of the gradients, in its buckets.
        return state + (self.trained * FP32 if self.processes > 1 else 0)

    def _gathered(self, layout: Layout) -> tuple[int, int]:
        """Bytes that FSDP gathers: outside the blocks, and for two blocks and their gradients."""
        if not layout.sharded:
            return 0, 0
        model, size = self.model, self._weight_size
        outside = self._parameters - model.in_blocks
        gradients = min(self.trained // model.layers, self._largest_block) * FP32
        return outside * size, 3 * self._largest_block * size + 2 * gradients

    def _evaluating(self, layout: Layout) -> Peak:
        """The peak in evaluation. Scoring may use the fast path, but generating never does."""
        options, passes = self.run.evaluate, self._passes(self.longest)
        tokens, each = max(layout.micro_batch_tokens, self._sequences * self.longest), passes[-1]

        def in_blocks(passes: list[Pass], tokens: int) -> int:
            return max(tokens * (one.inference + one.mask) + one.merged_experts for one in passes)

        in_head = self._predicted(tokens) * each.logits + 3 * tokens * each.stream
        passing = max(in_blocks(passes, tokens), in_head)
        every_row = self.run.answers_every_row
        if every_row or (self.run.task_spec.generates and options.samples):
            plain = [self._plain_pass(block, self.longest) for block in self.model.blocks]
            room = AnswerRoom.beside(layout.micro_batch_tokens, every_row=every_row)
            new = limit_for_scoring(options.max_new_tokens, self.longest if every_row else 0)
            cache = sum(self.model.blocks[one.block] * one.cache for one in plain)
            cached = cache * max(room.all_tokens, self.longest + new)
            passing = max(passing, in_blocks(plain, max(room.prompt_tokens, self.longest)) + cached)
        return Peak("evaluating", self._state(layout), passing + sum(self._gathered(layout)))

    def _predicted(self, tokens: int) -> int:
        """How many of a micro-batch's tokens have their logits in memory at once."""
        if not self.run.task_spec.generates:
            return 0
        return min(tokens, logit_rows(self.model.sizes.vocabulary, self.run, self.device) or tokens)

    def _passes(self, width: int) -> list[Pass]:
        """A pass for each kind of block."""
        one = self._packed_pass if self._packs else self._plain_pass
        return [one(block, width) for block in self.model.blocks]

    def _packed_pass(self, block: Block, width: int) -> Pass:
        model, narrow = self.model, self._size < FP32
        slides = model.window is not None and model.window < width
        kernel: Kernel = "fused"
        suits = takes_flash(block.head_size, model.caps_attention)
        if self.device == "cuda" and self.flash and narrow and suits:
            kernel = "flash"
        elif model.is_encoder and self.device == "cpu":
            # With dropout, a CPU's kernel holds every score.
            return self._plain_pass(block, width)
        elif model.caps_attention or slides or (self.device == "cpu" and narrow):
            kernel = "blockwise"
        return self._pass(PackedPass, block, kernel, width)

    def _plain_pass(self, block: Block, width: int) -> Pass:
        kernel: Kernel = "fused"
        model, sizes, on_gpu = self.model, self.model.sizes, self.device == "cuda"
        may_lack_sdpa = self._runs_own_code and not model.is_traced
        lacks_sdpa = sizes.model_type in WITHOUT_SDPA or may_lack_sdpa or model.caps_attention
        if lacks_sdpa or (not on_gpu and (self._size < FP32 or model.is_encoder)):
            kernel = "eager"
        elif on_gpu and sizes.kv_heads < sizes.heads and not (self.flash and self._size < FP32):
            kernel = "math"  # No other fused kernel takes fewer key heads than query heads.
        return self._pass(Pass, block, kernel, width)

    def _pass(self, kind: type[Pass], block: Block, kernel: Kernel, width: int) -> Pass:
        lora, adapted = (
            (self._adapter.lora, self._adapter.layers[block]) if self._adapter else (None, [])
        )
        return kind(self.model, block, lora, adapted, self._size, kernel, width)
