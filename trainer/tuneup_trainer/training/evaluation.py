"""Measure a model on held-out examples."""

from collections.abc import Sequence

import torch

from tuneup_trainer.data.examples import Example
from tuneup_trainer.runtime.endings import RunFailed
from tuneup_trainer.spec.outputs import DataRecord, Sample, Scores
from tuneup_trainer.tasks.base import Answering, Outputs, Scorer
from tuneup_trainer.training.parallel import ParallelModel


class Evaluator:
    """Shares the held-out examples among the processes. The task's scorer makes the scores."""

    def __init__(self, model: ParallelModel, scorer: Scorer) -> None:
        self._model, self._scorer, self.examples = model, scorer, scorer.examples

    @torch.no_grad()
    def measure(self) -> tuple[Scores | None, list[str]]:
        """The scores, and the answers to the sample prompts. Every process must call this."""
        if not self.examples:
            return None, []
        self._model.objective.eval()
        return self._scorer.score(*self._loss_and_outputs(), self._spread)

    def samples(self, base: list[str], tuned: list[str]) -> list[Sample]:
        asked = map(self._scorer.prompt_and_reference, self.examples)
        return [
            Sample(prompt=prompt, reference=reference, base=before, tuned=after)
            for before, after, (prompt, reference) in zip(base, tuned, asked, strict=False)
        ]

    def _loss_and_outputs(self) -> tuple[float, Outputs]:
        total = 0.0
        outputs: Outputs = []
        for micro in self._model.micro_batches(self.examples):
            batch = self._model.objective.collate(micro.examples, self._model.ranks.device)
            with self._model.objective.passes():
                loss, rows = self._model.objective(batch)
            if micro.counts:
                total += float(loss)
                if rows is not None:
                    outputs += zip(micro.examples, rows.tolist(), strict=True)
        shares = self._model.ranks.collect((total, outputs))
        loss = sum(total for total, _ in shares) / sum(each.targets for each in self.examples)
        return loss, [pair for _, pairs in shares for pair in pairs]

    def _spread(self, answer: Answering, examples: Sequence[Example]) -> list[str]:
        ranks, settings = self._model.ranks, self._model.settings
        # A sharded model needs every process for every token.
        rank, count = (0, 1) if settings.sharded else (ranks.rank, ranks.count)
        shares = ranks.collect(answer(examples[rank::count], settings, ranks.device))
        return [shares[i % count][i // count] for i in range(len(examples))]


def check_gate(
    gate: str | None, base: Scores | None, tuned: Scores | None, data: DataRecord
) -> None:
    if gate is None:
        return
    before, after = getattr(base, gate), getattr(tuned, gate)
    if not (after < before if gate == "loss" else after > before):
        raise RunFailed(
            "gate",
            f"The {data.score_name(gate)} did not improve: {before:.4f} before, {after:.4f} after. "
            "Change the recipe, or remove evaluate.gate and start again to keep this result.",
        )
