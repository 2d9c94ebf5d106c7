"""Measure a model on held-out examples."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from tuneup_trainer.data.examples import Example
from tuneup_trainer.model.stopping import Stopping
from tuneup_trainer.runtime.endings import RunFailed
from tuneup_trainer.sizing.memory import ANSWERED_TOKENS
from tuneup_trainer.spec.outputs import DataRecord, Sample, Scores
from tuneup_trainer.spec.run import Evaluate
from tuneup_trainer.training.parallel import ParallelModel

_ANSWERS_AT_ONCE = 16


class Evaluator:
    def __init__(
        self,
        model: ParallelModel,
        examples: list[Example],
        options: Evaluate,
        tokenizer: Any,
        stopping: Stopping,
        labels: list[str],
    ) -> None:
        self._model, self.examples, self._options = model, examples, options
        self._tokenizer, self._stopping, self._labels = tokenizer, stopping, labels

    @torch.no_grad()
    def measure(self) -> tuple[Scores | None, list[str]]:
        """The scores, and the answers to the sample prompts. Every process must call this."""
        if not self.examples:
            return None, []
        self._model.objective.eval()
        samples = self.examples[: self._options.samples]
        loss, predicted = self._predict(self.examples)
        if self._labels:
            pairs = [(example.label, label) for example, label in predicted]
            accuracy = sum(truth == guess for truth, guess in pairs) / len(pairs)
            by_tokens = {tuple(example.tokens): label for example, label in predicted}
            answers = [by_tokens[tuple(example.tokens)] for example in samples]
            return Scores(loss=loss, accuracy=accuracy, macro_f1=macro_f1(pairs)), answers
        if not self._options.exact_match:
            return Scores(loss=loss), self._answers(samples)
        answers = self._answers(self.examples)
        references = map(self._reference, self.examples)
        matches = sum(a.split() == r.split() for a, r in zip(answers, references, strict=True))
        return Scores(loss=loss, exact_match=matches / len(answers)), answers[: len(samples)]

    def samples(self, base: list[str], tuned: list[str]) -> list[Sample]:
        return [
            Sample(prompt=self._prompt(e), reference=self._reference(e), base=before, tuned=after)
            for e, before, after in zip(self.examples, base, tuned, strict=False)
        ]

    def _predict(self, examples: Sequence[Example]) -> tuple[float, list[tuple[Example, str]]]:
        total = 0.0
        predicted: list[tuple[Example, str]] = []
        for micro, batch in self._model.share(examples):
            with self._model.objective.passes():
                loss, logits = self._model.objective(batch)
            if micro.counts:
                total += float(loss)
                if self._labels:
                    names = [self._labels[index] for index in logits.argmax(-1).tolist()]
                    predicted += zip(micro.examples, names, strict=True)
        shares = self._model.ranks.collect((total, predicted))
        loss = sum(total for total, _ in shares) / sum(example.targets for example in examples)
        return loss, [pair for _, pairs in shares for pair in pairs]

    def _answers(self, examples: Sequence[Example]) -> list[str]:
        ranks = self._model.ranks
        # A sharded model needs every process for every token.
        rank, count = (0, 1) if self._model.settings.sharded else (ranks.rank, ranks.count)
        mine = examples[rank::count]
        shares = ranks.collect([x for group in self._groups(mine) for x in self._generate(group)])
        return [shares[i % count][i // count] for i in range(len(examples))]

    def _groups(self, examples: Sequence[Example]) -> list[list[Example]]:
        """Generating keeps keys and values for every token, so it gets a micro-batch's tokens."""
        groups: list[list[Example]] = []
        for example in examples:
            joined = [*groups[-1], example] if groups else [example]
            tokens = len(joined) * (max(map(_answer_start, joined)) + self._new_tokens(joined))
            fits = tokens <= min(self._model.settings.micro_batch_tokens, ANSWERED_TOKENS)
            if groups and fits and len(joined) <= _ANSWERS_AT_ONCE:
                groups[-1] = joined
            else:
                groups.append([example])
        return groups

    def _new_tokens(self, examples: Sequence[Example]) -> int:
        wanted = self._options.max_new_tokens
        if self._options.exact_match:
            return max(wanted, *(len(e.tokens) - _answer_start(e) for e in examples))
        return wanted

    def _generate(self, examples: Sequence[Example]) -> list[str]:
        prompts = [example.tokens[: _answer_start(example)] for example in examples]
        width, pad = max(map(len, prompts)), self._stopping.ids[0]
        wanted = self._new_tokens(examples)
        model, device = self._model.objective.model, self._model.ranks.device
        positions = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        room = positions - width if positions and positions > 0 else wanted
        if room < wanted and len({len(prompt) for prompt in prompts}) > 1:
            return [answer for example in examples for answer in self._generate([example])]

        tokens = [[*[pad] * (width - len(prompt)), *prompt] for prompt in prompts]
        mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        with self._model.objective.autocast(device):
            generated = model.generate(
                input_ids=torch.tensor(tokens, device=device),
                attention_mask=torch.tensor(mask, device=device),
                generation_config=self._stopping.greedy(min(wanted, room)),
            )
        return [self._words(row[width:]) for row in generated.tolist()]

    def _words(self, tokens: Sequence[int]) -> str:
        """The answer alone: the reasoning before it is not scored."""
        return self._stopping.reasoning_and_answer(self._stopping.words(tokens, self._tokenizer))[1]

    def _prompt(self, example: Example) -> str:
        if self._labels:
            return str(self._tokenizer.decode(example.tokens, skip_special_tokens=True))
        return str(self._tokenizer.decode(example.tokens[: _answer_start(example)]))

    def _reference(self, example: Example) -> str:
        return example.label or self._words(example.tokens[_answer_start(example) :])


def _answer_start(example: Example) -> int:
    """Where the last answer starts. A document has none, so its second half stands in."""
    start = example.trained[-1][0]
    return max(len(example.tokens) // 2, 1) if example.document else start


def macro_f1(pairs: Sequence[tuple[str, str]]) -> float:
    """The mean F1 of the classes that occur, as truth or as prediction."""
    hits = Counter(truth for truth, guess in pairs if truth == guess)
    mentions = Counter(label for pair in pairs for label in pair)
    return sum(2 * hits[label] / count for label, count in mentions.items()) / len(mentions)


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
