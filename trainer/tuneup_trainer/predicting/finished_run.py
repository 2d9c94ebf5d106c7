"""Load a finished run's base and tuned models, by the code that loaded them for training."""

import gc
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from tuneup_trainer.data.sources import Inputs
from tuneup_trainer.data.tokens import Encoder
from tuneup_trainer.model.adapters import make_tunable
from tuneup_trainer.model.answering import Answerer, Prompt
from tuneup_trainer.model.description import Description, describe_model, refuse_untrusted_code
from tuneup_trainer.model.loading import DTYPES, LoadedModel, gpu_has_bf16, load_model
from tuneup_trainer.model.stopping import find_stopping
from tuneup_trainer.sizing.answers import AnswerRoom
from tuneup_trainer.sizing.memory import MICRO_BATCH_TOKENS
from tuneup_trainer.spec import RESULT, BadInput, Fault, Recipe, RunResult
from tuneup_trainer.spec.outputs import EffectiveSettings
from tuneup_trainer.storage import open_store
from tuneup_trainer.storage.hub import MayNeedToken
from tuneup_trainer.tasks import task_of
from tuneup_trainer.tasks.base import Prediction, Predictor
from tuneup_trainer.training.ranks import device_for

_NAME_THE_BASE = "name the run's base model with --base"


class FinishedRun:
    def __init__(self, address: str, scratch: Path, base: str | None, trust: bool) -> None:
        store = open_store(address if "://" in address else str(Path(address).resolve()))
        stored = store.read(RESULT)
        result = RunResult.from_bytes(stored, f"{store.address}/{RESULT}") if stored else None
        if not (result and result.settings and result.artifacts):
            raise BadInput.of(address, None, f"has no {RESULT}", "name a finished run's output")
        self.scratch = scratch
        self.result, self._settings = result, _on_this_machine(result.settings)
        trained, artifact = result.provenance.recipe, result.artifacts[0]
        weights, revision = f"{store.address}/{artifact}", result.provenance.model_revision
        # The adapter names its base by a whole path, where a recipe's may be relative.
        adapter = json.loads(store.read(f"{artifact}/adapter_config.json") or "{}")
        self.base = base or adapter.get("base_model_name_or_path") or trained["model"]
        refuse_untrusted_code(self.base, has_code=trained["trust_remote_code"], trust=trust)
        self._recipe = Recipe.model_validate(
            {
                "model": self.base,
                "model_revision": None if base or revision.startswith("files:") else revision,
                "trust_remote_code": trust,
                "task": trained["task"],
                "data": {"train": "unused"},
                "lora": {"start_from": weights, "same_base": True}
                if artifact == "adapter"
                else False,
                "train": {key: trained["train"][key] for key in ("seed", "quantize")},
            }
        )
        self._described = self._describe_base(scratch / "base")
        # A copy elsewhere cannot be checked: a bucket and a folder have different checksums.
        moved = base or trained["model"].startswith("gs://") != self.base.startswith("gs://")
        if not moved and self._described.source.revision != revision:
            problem = "has changed since the run, so the answers would be wrong"
            raise BadInput([Fault("model", self.base, problem, _NAME_THE_BASE)])
        self._tuned = self._described
        if not self._recipe.lora:
            tuned = self._recipe.model_copy(update={"model": weights, "model_revision": None})
            self._tuned = self._describe(tuned, scratch / "tuned")
        self.task = task_of(self._recipe)
        self.encoder = self._encoder_as_trained()

    def predictor(self, system: str | None, max_new_tokens: int) -> Predictor:
        """With no `system`, that of the run's rows is used."""
        if system and not self.result.data.chat:
            raise BadInput.of(
                "--system", None, "is for a run that was trained on chats", "remove it"
            )
        system = self.result.data.system if system is None else system
        return self.task.predictor(self.encoder, self.result, system, max_new_tokens)

    def base_then_tuned(
        self, predictor: Predictor, prompts: Sequence[Prompt]
    ) -> tuple[Sequence[Prediction], Sequence[Prediction]]:
        """Each model's answers. Only one of the two is in memory at a time."""
        base = self._load(self._described)
        is_random = bool(base.new_modules)
        before = predictor.answers(self._answerer(base), prompts, head_is_random=is_random)
        if self._recipe.lora:
            return before, predictor.answers(self.tuned(base), prompts)
        del base
        gc.collect()
        torch.cuda.empty_cache()
        return before, predictor.answers(self.tuned(), prompts)

    def tuned(self, base: LoadedModel | None = None) -> Answerer:
        """An adapter is added to `base`, if that has been loaded already."""
        loaded = base or self._load(self._tuned)
        answerer = self._answerer(loaded)
        model = make_tunable(self._recipe, self._tuned, loaded, answerer.stopping).model
        return replace(answerer, model=model.eval())

    def _load(self, description: Description) -> LoadedModel:
        settings, device = self._settings, device_for(self._settings.device, 0)
        return load_model(
            self.task.head, self._recipe, description, settings, self.result.data, device
        )

    def _answerer(self, loaded: LoadedModel) -> Answerer:
        model, settings = loaded.model.eval(), self._settings
        stopping = find_stopping(self.encoder, model, self.result.data)
        room = AnswerRoom.beside(MICRO_BATCH_TOKENS[settings.device], every_row=True)
        return Answerer(
            model, self.encoder.tokenizer, stopping, room, model.device, DTYPES[settings.precision]
        )

    def _encoder_as_trained(self) -> Encoder:
        """The saved tokenizer holds the template that training used, if it used one."""
        recipe, template = self._recipe, None if self.result.data.chat else False
        data = recipe.data.model_copy(update={"chat_template": template})
        # Generating may use all of the model's length. Any other text is cut as in training.
        limits = self._tuned.encoder if recipe.task_spec.generates else self._settings
        as_trained = recipe.model_copy(update={"data": data})
        return Encoder(self._tuned.tokenizer, as_trained, limits.max_length)

    def _describe(self, recipe: Recipe, scratch: Path) -> Description:
        corrections = self.result.data.tokenizer_corrections
        return describe_model(recipe, Inputs(Path.cwd(), scratch, 60), corrections=corrections)

    def _describe_base(self, scratch: Path) -> Description:
        try:
            return self._describe(self._recipe, scratch)
        except BadInput as error:
            (fault, *_) = error.faults
            if fault.key != "model":
                fault = replace(fault, key="the adapter", remedy="fetch the run's output again")
            elif not isinstance(error, MayNeedToken):
                fault = replace(fault, remedy=_NAME_THE_BASE)
            raise BadInput([fault]) from None


def _on_this_machine(trained: EffectiveSettings) -> EffectiveSettings:
    """Training's precision, or fp32 where this machine lacks it."""
    on_gpu = torch.cuda.is_available()
    unusable = "bf16" if on_gpu else "fp16"
    is_lacking = trained.precision == unusable and not (on_gpu and gpu_has_bf16())
    return trained.model_copy(
        update={
            "device": "cuda" if on_gpu else "cpu",
            "precision": "fp32" if is_lacking else trained.precision,
            # Any other kernel may be missing here; eager is kept, as Gemma 2's soft cap needs it.
            "attention": "eager" if trained.attention == "eager" else "",
        }
    )
