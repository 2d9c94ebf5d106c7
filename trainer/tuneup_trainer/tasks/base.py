"""The interface between a task and the code that trains, evaluates and predicts with any task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from rich.text import Text
from torch import Tensor

from tuneup_trainer.data.examples import Example
from tuneup_trainer.data.tokens import Encoder
from tuneup_trainer.model.loading import Head, LoadedModel
from tuneup_trainer.model.objective import Objective
from tuneup_trainer.model.stopping import Stopping
from tuneup_trainer.spec import RunResult
from tuneup_trainer.spec.outputs import EffectiveSettings, Scores
from tuneup_trainer.spec.run import Evaluate

Outputs = list[tuple[Example, Any]]
"""Each example, with its entry of the tensor that the objective returned beside the loss."""
Answering = Callable[[Sequence[Example], EffectiveSettings, torch.device], list[str]]
Spread = Callable[[Answering, Sequence[Example]], list[str]]
"""Has each process answer its share of the examples, and returns all answers in order."""


@dataclass(frozen=True)
class Scorer(ABC):
    """Scores a model on held-out examples."""

    objective: Objective
    examples: list[Example]
    options: Evaluate
    tokenizer: Any
    stopping: Stopping

    @abstractmethod
    def score(self, loss: float, outputs: Outputs, spread: Spread) -> tuple[Scores, list[str]]:
        """The scores, and the model's answers to the first `options.samples` examples."""

    @abstractmethod
    def prompt_and_reference(self, example: Example) -> tuple[str, str]:
        """What the model is asked, and what it should answer."""


@dataclass(frozen=True)
class Prediction(ABC):
    """One model's answer to one text. `predict --json` prints its fields."""

    @abstractmethod
    def shown(self) -> Text:
        """The answer as a terminal shows it."""


@dataclass(frozen=True)
class Predictor(ABC):
    """Answers new texts with a finished run's models."""

    encoder: Encoder
    result: RunResult
    system: str
    max_new_tokens: int

    @abstractmethod
    def prompt(self, text: str) -> Sequence[int]:
        """The tokens that training would have shown before the answer. Raises BadRow."""

    @abstractmethod
    def answer(
        self, loaded: LoadedModel, stopping: Stopping, inputs: dict[str, Tensor]
    ) -> Prediction:
        """`inputs` are the model's arguments for one prompt."""


@dataclass(frozen=True)
class Task:
    head: Head
    objective: type[Objective]
    scorer: type[Scorer]
    predictor: type[Predictor]
