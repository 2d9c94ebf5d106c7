"""Have the trainer's own code load each model's tokenizer and measure the samples."""

import functools
import importlib.metadata
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from tuneup.image import source
from tuneup.observe import Unknown, cache
from tuneup.observe.model_files import ModelFiles
from tuneup_trainer.data.measures import Answer, Measured, MeasureRequest
from tuneup_trainer.data.sample import DataSample
from tuneup_trainer.spec import Recipe

_LONGEST_SECONDS = 120
_TOO_DEEP = Unknown("A row is nested too deeply to be tokenized in a preview.")


@dataclass(frozen=True, eq=False)
class Tokenizing:
    """The samples of one recipe, with the files whose tokenizer is to measure them."""

    recipe: Recipe
    model: ModelFiles
    adapter: ModelFiles | None
    samples: Mapping[str, DataSample]


def tokenize(jobs: Collection[Tokenizing]) -> dict[Tokenizing, Answer | Unknown]:
    """Measure each job. An answer with no fault is cached: loading a tokenizer takes seconds."""
    try:
        keys = {job: _key(job) for job in jobs}
    except RecursionError:
        return dict.fromkeys(jobs, _TOO_DEEP)
    stored = {key: content for key in keys.values() if (content := cache.recall(key))}
    answers = {key: TypeAdapter(Answer).validate_json(each) for key, each in stored.items()}
    asked = {key: job for job, key in keys.items() if key not in answers}
    fresh = dict(zip(asked, _tokenize(asked.values()), strict=True)) if asked else {}
    for key, answer in fresh.items():
        if isinstance(answer, Answer) and _is_sound(answer):
            with suppress(ValueError):  # such as a label that is not valid Unicode
                cache.keep(key, TypeAdapter(Answer).dump_json(answer))
    return {job: answers.get(key) or fresh[key] for job, key in keys.items()}


def _key(job: Tokenizing) -> str:
    files = [sorted(each.contents.items()) if each else [] for each in [job.model, job.adapter]]
    return cache.key_of(
        *_tools(),
        repr((_settings(job.recipe), list(map(len, files)), job.recipe.trust_remote_code)),
        repr({key: (sample.drawn, sample.longest) for key, sample in job.samples.items()}),
        *(part for listed in files for file in listed for part in file),
    )


@functools.cache
def _tools() -> list[str]:
    """The versions of the code that tokenizes, which a cached answer depends on."""
    libraries = map(importlib.metadata.version, ["transformers", "tokenizers", "jinja2"])
    return [source.code_layer().diff_id, *libraries]


def _is_sound(answer: Answer) -> bool:
    has_measured_all = all(isinstance(each, Measured) for each in answer.measured.values())
    return has_measured_all and not answer.model_faults


def _tokenize(jobs: Collection[Tokenizing]) -> list[Answer | Unknown]:
    with tempfile.TemporaryDirectory(prefix="tuneup-") as scratch:
        folders = [Path(scratch, str(number)) for number in range(len(jobs))]
        replies = _ask(list(map(_question, jobs, folders)))
    if isinstance(replies, Unknown):
        return [replies] * len(jobs)
    return list(map(_understood, jobs, folders, replies))


def _settings(recipe: Recipe) -> dict[str, object]:
    # Without trust_remote_code: a preview holds credentials, and runs on unreviewed changes.
    return {
        "task": recipe.task,
        "data": recipe.data.model_dump(exclude_none=True),
        "train": recipe.train.model_dump(include={"max_length"}, exclude_none=True),
    }


def _question(job: Tokenizing, folder: Path) -> MeasureRequest:
    def saved(files: ModelFiles, name: str) -> str:
        for file, content in files.contents.items():
            (folder / name / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / name / file).write_bytes(content)
        return str(folder / name)

    lora = {"start_from": saved(job.adapter, "adapter"), "same_base": True} if job.adapter else {}
    recipe = _settings(job.recipe) | {"model": saved(job.model, "model"), "lora": lora}
    drawn = {key: sample.drawn for key, sample in job.samples.items()}
    longest = {key: sample.longest for key, sample in job.samples.items()}
    return MeasureRequest(recipe, drawn, longest)


def _ask(questions: list[MeasureRequest]) -> list[Answer | str] | Unknown:
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", "tuneup_trainer.cli.measure"],
            input=pickle.dumps(questions),
            env=os.environ | {"HF_HUB_OFFLINE": "1"},
            capture_output=True,
            timeout=_LONGEST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Unknown(f"Tokenizing the sample took over {_LONGEST_SECONDS} s.")
    except RecursionError:
        return _TOO_DEEP
    if done.returncode:
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return Unknown(f"Tokenizing the sample failed ({last or done.returncode}).")
    replies: list[Answer | str] = pickle.loads(done.stdout)
    return replies


def _understood(job: Tokenizing, folder: Path, reply: Answer | str) -> Answer | Unknown:
    def named(text: str) -> str:
        return text.replace(str(folder / "model"), job.recipe.model)

    if isinstance(reply, str):
        return Unknown(f"The tokenizer could not be loaded here ({named(reply)}).")
    if reply.model_faults and job.recipe.trust_remote_code:
        return Unknown("The model brings Python code of its own, which a preview does not run.")
    faults = [replace(fault, problem=named(fault.problem)) for fault in reply.model_faults]
    return replace(reply, model_faults=faults)
