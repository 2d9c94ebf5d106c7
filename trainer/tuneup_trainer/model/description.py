"""What can be known of a model without its weights."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import AutoConfig

from tuneup_trainer.data.sources import Inputs
from tuneup_trainer.data.tokens import Encoder, max_length_for
from tuneup_trainer.model.classes import auto_class_for
from tuneup_trainer.model.earlier_base import find_base
from tuneup_trainer.model.library_warnings import held_back, relay_warnings
from tuneup_trainer.model.source import Source, find_model
from tuneup_trainer.model.tokenizer import UnusableTokenizer, read_tokenizer
from tuneup_trainer.model.tokenizer_corrections import correct, pass_on
from tuneup_trainer.spec import BadInput, Recipe, RunRecord
from tuneup_trainer.spec.model_files import ADAPTER_CONFIG, CONFIG, TOKENIZER_CONFIG
from tuneup_trainer.storage import StorageError


@dataclass(frozen=True)
class Description:
    source: Source
    earlier_adapter: Source | None
    config: Any
    encoder: Encoder
    known_labels: list[str]
    """The classes of a head that is already trained."""
    tokenizer_corrections: list[str]

    @property
    def tokenizer(self) -> Any:
        return self.encoder.tokenizer

    @property
    def adapter_commit(self) -> str | None:
        return self.earlier_adapter.commit if self.earlier_adapter else None


def describe_model(
    recipe: Recipe,
    inputs: Inputs,
    record: RunRecord | None = None,
    *,
    weights: bool = True,
    corrections: Collection[str] | None = None,
) -> Description:
    """A run that has begun gives its `record`, and gets the revisions that it began with.

    Its tokenizer gets only the corrections that it had then, which `corrections` can also name.
    """
    relay_warnings()
    corrections = record.data.tokenizer_corrections if record else corrections
    revision, commit = (record.model_revision, record.adapter_commit) if record else (None, None)
    find, earlier = partial(find_model, inputs=inputs, weights=weights), None
    if recipe.lora and recipe.lora.start_from:
        earlier = find(recipe.lora.start_from, commit, config=ADAPTER_CONFIG)
    if earlier and not revision:
        source = find_base(recipe, earlier, inputs, weights=weights)
    else:
        source = find(recipe.model, revision or recipe.model_revision)

    def holder_of(name: str) -> Source:
        """An earlier run may have changed the template, the stop token or the labels."""
        # A run that began without recording its hub adapter's commit took these from the base.
        if earlier is None or (earlier.on_hub and revision and not commit):
            return source
        return earlier if name in earlier.contents.files else source

    def config_of(origin: Source) -> Any:
        with unloadable_is_bad_input(*named(origin)):
            trust = recipe.trust_remote_code
            return AutoConfig.from_pretrained(origin.path, trust_remote_code=trust)

    def named(origin: Source) -> tuple[str, str]:
        return ("model", recipe.model) if origin is source else ("lora.start_from", origin.name)

    words, head = holder_of(TOKENIZER_CONFIG), holder_of(CONFIG)
    config = config_of(source)
    config.name_or_path = source.name  # transformers picks some tokenizers by their hub name.
    with unloadable_is_bad_input(*named(words)), held_back() as warnings:
        own_config = config if words is source else None
        tokenizer = read_tokenizer(Path(words.path), recipe.trust_remote_code, own_config)
    with unloadable_is_bad_input(*named(source)):
        corrected = correct(tokenizer, config, Path(source.path), corrections)
    pass_on(warnings, tokenizer)
    auto_class_for(recipe, config)  # Refuses a model that does not suit the task.
    names = (config if head is source else config_of(head)).id2label or {}
    encoder = Encoder(tokenizer, recipe, max_length_for(recipe, config))
    labels = [str(names[index]) for index in sorted(names)]
    return Description(source, earlier, config, encoder, labels, corrected)


def describe_tuned(recipe: Recipe, base: Description, folder: str, inputs: Inputs) -> Description:
    """The model that a run exported to `folder`. An adapter stands where an earlier one would."""
    if recipe.lora:
        return replace(base, earlier_adapter=find_model(folder, None, inputs, ADAPTER_CONFIG))
    whole = recipe.model_copy(update={"model": folder, "model_revision": None})
    return describe_model(whole, inputs, corrections=base.tokenizer_corrections)


def with_weights(description: Description, recipe: Recipe, inputs: Inputs) -> Description:
    """Fetch the weights of a model that was described without them."""
    source = find_model(recipe.model, description.source.commit, inputs)
    earlier = description.earlier_adapter
    if earlier and recipe.lora and recipe.lora.start_from:
        earlier = find_model(recipe.lora.start_from, earlier.commit, inputs, ADAPTER_CONFIG)
    return replace(description, source=source, earlier_adapter=earlier)


def refuse_a_changed_model(recipe: Recipe, description: Description, revision: str) -> None:
    if description.source.revision != revision:
        remedy = "put the earlier files back, or change version to start a new run"
        raise BadInput.of("model", recipe.model, "has changed since the run began", remedy)


def refuse_untrusted_code(model: str, *, has_code: bool, trust: bool) -> None:
    """Whoever loads a stored run must trust its code anew, as it now runs on their machine."""
    if has_code and not trust:
        remedy = "read that code, and then pass --trust-remote-code"
        raise BadInput.of("model", model, "runs Python code of its own", remedy)


@contextmanager
def unloadable_is_bad_input(key: str, name: str) -> Iterator[None]:
    """transformers reports a wrong or incomplete model as ValueError or OSError."""
    try:
        yield
    except UnusableTokenizer as error:
        raise BadInput.of(key, name, *error.args) from error
    except (ValueError, OSError, ImportError, SafetensorError) as error:
        if getattr(error, "errno", None) or "os error" in str(error):
            raise
        reason = str(error).strip().partition("\n")[0]
        if "trust_remote_code" in str(error):
            remedy = "read that code, and then set trust_remote_code: true"
            raise BadInput.of(key, name, "needs to run Python code of its own", remedy) from None
        # A model's code may lie in another repository, which transformers fetches by itself.
        if type(error.__cause__).__module__.startswith(("huggingface_hub", "httpx")):
            raise StorageError(f"Cannot fetch {name} from the hub: {reason}") from error
        raise BadInput.of(key, name, f"cannot be loaded: {reason}", "") from error
