"""The fast path's own kernels, its start-up check, and running out of memory."""

import random
import shutil

import pytest
import torch
import transformers
from torch._subclasses.fake_tensor import FakeTensorMode

from tests.trainer_support.runs import largest_difference, make_run, ready_to_step
from tests.trainer_support.tiny import FAMILIES, tiny_model, tiny_tokenizer
from tuneup_trainer.data.examples import Example
from tuneup_trainer.fast import attention, elementwise
from tuneup_trainer.fast.blockwise import Scoring, blockwise
from tuneup_trainer.fast.elementwise import Arithmetic
from tuneup_trainer.fast.head import frozen_head_loss
from tuneup_trainer.fast.packing import Packing, Spans
from tuneup_trainer.sizing.activations import QUERIES_AT_ONCE
from tuneup_trainer.tasks.sft import TokenLoss
from tuneup_trainer.training.batches import micro_batches


def attention_by_its_definition(query, key, value, how):
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = torch.einsum("qhd,khd->hqk", query, key) * how.scale
    scores = torch.tanh(scores / how.cap) * how.cap if how.cap else scores
    back = torch.arange(len(query))[:, None] - torch.arange(len(query))
    hidden = (back < 0) | (back >= (how.window or len(query)))
    return torch.einsum("hqk,khd->qhd", scores.masked_fill(hidden, -torch.inf).softmax(-1), value)


def test_blockwise_attention_for_any_length_block_window_and_cap(monkeypatch):
    draw = random.Random(0)
    torch.manual_seed(0)
    for _ in range(80):
        monkeypatch.setitem(QUERIES_AT_ONCE, "cpu", draw.randint(1, 9))
        length, key_heads, group = draw.randint(1, 25), draw.randint(1, 2), draw.randint(1, 3)
        window, cap = draw.choice([None, draw.randint(1, 26)]), draw.choice([None, 1.5])
        how = Scoring(0.7, window=window, cap=cap)
        heads = (key_heads * group, key_heads, key_heads)
        inputs = [torch.randn(length, n, 4, requires_grad=True) for n in heads]
        packing = Packing(Spans([length], None), None)
        outputs = blockwise(*inputs, packing, how), attention_by_its_definition(*inputs, how)
        grad = torch.randn_like(inputs[0])
        ours, defined = ([x, *torch.autograd.grad(x, inputs, grad)] for x in outputs)
        torch.testing.assert_close(ours, defined, atol=1e-5, rtol=1e-4)


def test_pytorch_takes_our_call_of_flash_attention_and_gives_its_backward_pass_the_window():
    """On tensors with no storage, as the kernel itself needs a GPU."""
    with FakeTensorMode():
        inputs = [torch.empty(9, n, 8, dtype=torch.bfloat16, requires_grad=True) for n in (4, 2, 2)]
        bounds = torch.empty(3, dtype=torch.int32)
        output = attention.flash(
            *inputs, Packing(Spans([5, 4], bounds), bounds), Scoring(0.5, window=3)
        )
        node = output.grad_fn
        assert (node._saved_window_size_left, node._saved_window_size_right) == (2, 0)
        assert (node._saved_is_causal, node._saved_max_q, node._saved_scale) == (True, 5, 0.5)
        gradients = torch.autograd.grad(output, inputs, output)
    assert [each.shape for each in gradients] == [each.shape for each in inputs]


def test_every_example_is_packed_once_within_the_limit():
    draw = random.Random(0)
    for _ in range(200):
        examples = [Example([n] * draw.randint(1, 40)) for n in range(draw.randint(1, 20))]
        limit, processes = draw.randint(1, 100), draw.randint(1, 3)
        shares = [micro_batches(examples, limit, rank, processes) for rank in range(processes)]
        groups = [micro.examples for share in shares for micro in share if micro.counts]
        assert sorted(e.tokens[0] for group in groups for e in group) == list(range(len(examples)))
        assert all(len(g) == 1 or sum(len(e.tokens) for e in g) <= limit for g in groups)
        assert len(set(map(len, shares))) == 1


@pytest.mark.parametrize("shared", [0, 30])
def test_a_step_is_split_evenly_and_into_no_more_micro_batches_than_it_needs(shared):
    examples = [Example([0] * shared + [n] * 100) for n in range(1, 9)]
    for limit, rows in [(900, [8]), (750, [4, 4]), (350, [3, 3, 2])]:
        assert [len(x.examples) for x in micro_batches(examples, limit, may_share=True)] == rows


def test_the_head_scores_a_vocabulary_of_several_blocks_of_columns():
    torch.manual_seed(0)
    hidden, weight = torch.randn(7, 8, requires_grad=True), torch.randn(2500, 8)
    targets = torch.tensor([0, 1023, 1024, 2047, 2048, 2499, 5])
    ours = frozen_head_loss(
        Arithmetic(compiled=False), hidden, weight, targets, None, 4, None, None
    )
    plain = torch.nn.functional.cross_entropy(hidden @ weight.T, targets, reduction="none")
    both = [(each, *torch.autograd.grad(each.sum(), hidden)) for each in (ours, plain)]
    torch.testing.assert_close(*both, rtol=1e-5, atol=1e-5)


def gradients_both_ways(run):
    ready = ready_to_step(run)
    assert ready.model.settings.kernels != "plain"
    both = []
    for kernels in (ready.model.settings.kernels, "plain"):
        ready.model.follow(ready.model.settings.model_copy(update={"kernels": kernels}))
        ready.state.optimizer.zero_grad()
        ready.model.accumulate(ready.splits.batch(1), ready.state.scaler)
        both.append({n: p.grad for n, p in ready.state.parameters.items() if p.grad is not None})
    assert not any("forward" in vars(module) for module in ready.tunable.model.modules())
    return both


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("gemma3_text", {"lora": False}),
        ("qwen2", {"lora": False}),
        ("llama", {"train": {"quantize": "nf4"}}),
        ("llama", {"lora": {"targets": "k_proj, up_proj, embed_tokens"}}),
    ],
    ids=str,
)
def test_other_ways_to_tune_match_the_plain_path(tmp_path, family, changes):
    run = make_run(tmp_path, model=tiny_model(family), **changes)
    assert largest_difference(*gradients_both_ways(run)) < 1e-5


def test_gemma_3_with_a_vision_tower_takes_the_fast_path(tmp_path):
    tokenizer = tiny_tokenizer()
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.Gemma3Config(
        text_config=FAMILIES["gemma3_text"] | {"vocab_size": len(tokenizer)},
        vision_config=vision | {"num_attention_heads": 1, "image_size": 8, "patch_size": 4},
        mm_tokens_per_image=4,
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    run = make_run(tmp_path, model=tmp_path / "model")
    assert largest_difference(*gradients_both_ways(run)) < 1e-5


def test_the_compiled_functions_are_each_one_graph_for_every_length(tmp_path, monkeypatch):
    """Dynamo and AOT autograd are real. Making machine code is left to `./dev bench cuda`."""
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    def compiled(function):
        return torch.compile(function, fullgraph=True, backend=backend)

    monkeypatch.setattr(elementwise, "_compiled", compiled)
    run = make_run(tmp_path, model=tiny_model("gemma2"), kernels="compiled").finish()
    assert run.result["settings"]["kernels"] == "compiled"
    assert len({row["tokens"] for row in run.metrics}) == 3
    # Six functions, and some see two shapes, such as queries and keys.
    assert 6 <= len(graphs) <= 8


@pytest.mark.parametrize("fault", ["error", "mismatch"])
def test_kernels_that_fail_their_check_are_not_used(tmp_path, monkeypatch, fault):
    plain = make_run(tmp_path, name="plain", kernels="plain").finish()

    def no_compiler(_):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(elementwise, "_compiled", no_compiler)
    uncompiled = make_run(tmp_path, name="uncompiled", kernels="compiled").finish()
    assert uncompiled.result["settings"]["kernels"] == "eager"

    monkeypatch.setattr(elementwise, "_turned", {"error": None, "mismatch": lambda x, *_: x}[fault])
    run = make_run(tmp_path, kernels="compiled").finish()
    assert run.json("record.json")["settings"]["kernels"] == "plain"
    assert run.adapter_bytes == plain.adapter_bytes


@pytest.fixture
def memory_for(monkeypatch):
    """A stand-in for a full GPU: a larger micro-batch fails partway through its backward pass."""

    def limit(tokens, *, only_with_checkpointing=False):
        failures = []

        def fail(_):
            failures.append(None)
            raise torch.OutOfMemoryError("CUDA out of memory.")

        def limited(objective, batch):
            loss, logits = forward(objective, batch)
            recomputes = objective.model.model.layers[0].gradient_checkpointing
            too_large = batch.tokens.numel() > tokens or (
                only_with_checkpointing and not recomputes
            )
            if too_large and loss.requires_grad and batch.positions[0] > 0:  # Not the probe.
                first = next(p for p in objective.parameters() if p.requires_grad)
                hook = first.register_hook(lambda grad: (hook.remove(), fail(grad)))
            return loss, logits

        monkeypatch.setattr(TokenLoss, "forward", limited)
        return failures

    forward = TokenLoss.forward
    return limit


DROPOUT = {"lora": {"dropout": 0.2}, "checkpoint": {"every_steps": 1, "keep": 3}}


def test_a_step_that_runs_out_of_memory_is_repeated_smaller(tmp_path, memory_for):
    failures = memory_for(60)
    run = make_run(tmp_path, **DROPOUT).finish()
    shrunk, count = run.json("shrunk.json"), len(failures)
    assert (shrunk["step"], shrunk["activation_checkpointing"]) == (1, False)
    assert run.result["settings"]["micro_batch_tokens"] == shrunk["micro_batch_tokens"] <= 60

    small = {"micro_batch_tokens": shrunk["micro_batch_tokens"]}
    unbroken = make_run(tmp_path, name="small", memory=small, **DROPOUT).finish()
    assert run.adapter_bytes == unbroken.adapter_bytes

    shutil.rmtree(run.reopen().folder / "checkpoints")
    assert run.finish().adapter_bytes == unbroken.adapter_bytes
    assert len(failures) == count
    assert (
        run.reopen()
        .change(memory={"micro_batch_tokens": 900})
        .finish()
        .result["settings"]["micro_batch_tokens"]
        == 900
    )


def test_checkpointing_comes_when_one_example_is_too_much(tmp_path, memory_for):
    memory_for(1000, only_with_checkpointing=True)
    assert make_run(tmp_path).finish().result["settings"]["activation_checkpointing"]
    refusing = make_run(tmp_path, name="off", memory={"activation_checkpointing": False})
    assert refusing.fail(3)["cause"] == "out_of_memory"


def test_a_step_that_cannot_be_smaller_fails_for_good(tmp_path, memory_for):
    memory_for(1)
    assert "larger GPU" in make_run(tmp_path).fail(3)["message"]
