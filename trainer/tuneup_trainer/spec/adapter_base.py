"""Whether a model is the one that an adapter was trained on. Preview and trainer both ask here.

An adapter loads onto any model with the same shapes, so only names and checksums can tell.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

from pydantic import ValidationError

from tuneup_trainer.spec.faults import BadInput, Fault
from tuneup_trainer.spec.model_files import (
    ADAPTER_CONFIG,
    Algorithm,
    Contents,
    algorithm_at,
    checksummed_files,
    revision_of,
)
from tuneup_trainer.spec.outputs import Document, Stored
from tuneup_trainer.spec.recipe import Recipe

BASE_RECORD = "base_model.json"
_CARD = "README.md"
_REVISION_IN_CARD = re.compile(rb'"model_revision": "(files:[0-9a-f]{64})"')
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")

LookUp = Callable[[str, str | None], Contents | None]
"""Finds a model on the hub by name and revision. None if the hub does not show it."""


class BaseRecord(Document):
    """Saved with an adapter, so that its base is known under any name and in any place."""

    sha256: dict[str, str]
    """The checksum of each file of the base's weights, by the file's name."""
    crc32c: dict[str, str]


class Match(StrEnum):
    """The values complete the sentence "The model ..."."""

    SAME = "is the same model"
    OTHER_WEIGHTS = "has other weights"
    OTHER_FILES = "has other files"
    UNKNOWN = "is not known to be the same model"


class _PeftConfig(Stored):
    base_model_name_or_path: str | None = None
    revision: str | None = None


@dataclass(frozen=True)
class AdapterBase:
    """What an adapter's files say about its base."""

    name: str
    revision: str | None
    """The base's revision on the hub. tuneup records a commit; other tools, a branch or none."""
    record: BaseRecord | None = field(repr=False)
    files_revision: str | None
    """The checksum of a base folder or prefix, from the card of an adapter that has no record."""

    @classmethod
    def of(cls, adapter: Contents) -> Self:
        try:
            config = _PeftConfig.model_validate_json(adapter.read(ADAPTER_CONFIG))
            record = None
            if BASE_RECORD in adapter.files:
                record = BaseRecord.model_validate_json(adapter.read(BASE_RECORD))
        except ValidationError as error:
            name = BASE_RECORD if error.title == BaseRecord.__name__ else ADAPTER_CONFIG
            problem = f"has a damaged {name} ({error.errors()[0]['msg']})"
            raise BadInput.of("lora.start_from", adapter.name, problem, "copy it again") from None
        needs_card = _CARD in adapter.files and not (record or config.revision)
        in_card = _REVISION_IN_CARD.search(adapter.read(_CARD)) if needs_card else None
        checksum = in_card[1].decode() if in_card else None
        return cls(config.base_model_name_or_path or "", config.revision, record, checksum)

    def commit_in(self, model: str, look_up: LookUp) -> str | None:
        """The commit that it was trained on, if the hub's `model` is its base and still has it."""
        if self.revision and self._is_repository(model, look_up):
            found = look_up(model, self.revision)
            return found.commit if found else None
        return None

    def match(self, model: Contents, look_up: LookUp) -> Match:
        """Judges by the best evidence that the adapter has. A name alone is the weakest."""
        same_name = model.name.lower() == self.name.lower()
        if same_name and model.commit and model.commit == self.revision:
            return Match.SAME
        if self.record:
            algorithm = algorithm_at(model.name)
            return _compared(getattr(self.record, algorithm), algorithm, model)
        if model.commit:
            named = self._is_repository(model.name, look_up)
            if named and (not self.revision or self.commit_in(model.name, look_up) == model.commit):
                return Match.SAME
        elif self.files_revision:
            names = checksummed_files(model.files, weights=True)
            revision = revision_of({n: model.checksum(algorithm_at(self.name), n) for n in names})
            return Match.SAME if revision == self.files_revision else Match.OTHER_FILES
        elif model.name.rstrip("/") == self.name.rstrip("/"):
            return Match.SAME
        if base := self._on_hub(self.revision, look_up):
            checksums = {name: base.checksum("sha256", name) for name in base.weight_files()}
            return _compared(checksums, "sha256", model)
        return Match.UNKNOWN

    def fault(self, recipe: Recipe, model: Contents, match: Match) -> Fault:
        """Why the recipe is refused, for any match but SAME."""
        assert recipe.lora
        given = _at(recipe.model, model.commit)
        problem = f"was trained on {_at(self.name, self.revision)}, and {given} {match}"
        if not self.name:
            problem = f"does not name its base, and {given} {match}"
        remedy = "name its base as model"
        if recipe.model_revision:
            remedy += ", with no model_revision"
        remedy += ", or set lora.same_base: true if this is the same model"
        return Fault("lora.start_from", recipe.lora.start_from, problem, remedy)

    def _is_repository(self, model: str, look_up: LookUp) -> bool:
        """Whether `model` is the base's repository. The hub ignores case, and follows renames."""
        if model.lower() == self.name.lower():
            return True
        own = self._on_hub(None, look_up)
        other = look_up(model, None) if own else None
        return bool(own and other and own.name == other.name)

    def _on_hub(self, revision: str | None, look_up: LookUp) -> Contents | None:
        return look_up(self.name, revision) if _HUB_NAME.fullmatch(self.name) else None


def _compared(expected: Mapping[str, str | None], algorithm: Algorithm, model: Contents) -> Match:
    # The same weights can be saved in other files, such as other shards.
    if sorted(expected) != model.weight_files() or not set(expected) <= set(model.files):
        return Match.OTHER_FILES
    for name, checksum in expected.items():
        if not (checksum and (found := model.checksum(algorithm, name))):
            return Match.UNKNOWN
        if found != checksum:
            return Match.OTHER_WEIGHTS
    return Match.SAME


def _at(name: str, revision: str | None) -> str:
    return f"{name} at {revision[:12]}" if revision else name
