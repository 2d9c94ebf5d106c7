"""Can a process start with what it is given, and do a command's settings go together?"""

import difflib
from collections.abc import Iterator

from tuneup.config.compute import NO_GPU
from tuneup.config.run import Benchmark, Command
from tuneup.config.values import LONGEST_VARIABLE
from tuneup.plan.kinds import command
from tuneup.plan.stack import RunPlan
from tuneup_trainer.spec import Fault


def faults(run: RunPlan) -> Iterator[Fault]:
    settings, nodes = run.settings, run.settings.compute.nodes
    yield from _too_long(run)
    if isinstance(settings, Benchmark) and nodes > 1:
        yield Fault(f"{run.key}.compute.nodes", nodes, "would not be used", "set parallelism")
    if not isinstance(settings, Command):
        return
    if settings.roles and nodes > 1:
        remedy = "set each role's replicas"
        yield Fault(f"{run.key}.compute.nodes", nodes, "would not be used", remedy)
    for name, role in settings.roles.items():
        if role.gpus and settings.compute.gpu == NO_GPU:
            key = f"{run.key}.roles.{name}.gpus"
            yield Fault(key, role.gpus, "is set with no GPU", "set compute.gpu")
    yield from _unknown_placeholders(run)


def _too_long(run: RunPlan) -> Iterator[Fault]:
    remedy = "put it in a file in a bucket, and pass that file's address"
    for role in run.workload.roles:
        variables = {**run.workload.environment, **role.environment}
        texts = [(f"the variable {name}", f"{name}={value}") for name, value in variables.items()]
        texts += [("an argument", word) for word in [*role.command, *role.args]]
        for what, text in texts:
            if (size := len(text.encode(errors="replace"))) > LONGEST_VARIABLE:
                problem = f"gives its process {what} of {size:,} bytes, and Linux allows 128 KiB"
                yield Fault(run.key, None, problem, remedy)


def _unknown_placeholders(run: RunPlan) -> Iterator[Fault]:
    known = list(command.placeholders("", "", []))
    for role in run.workload.roles:
        texts = {"command": role.command, "args": role.args, "env": role.environment.values()}
        for key, words in texts.items():
            for found in (each for word in words for each in command.PLACEHOLDER.finditer(word)):
                close = difflib.get_close_matches(found[1], known, n=1)
                remedy = "use output, id, ROLE.replicas or ROLE.gpus after `tuneup.`"
                if close:
                    remedy = f"did you mean ${{tuneup.{close[0]}}}?"
                yield Fault(f"{run.key}.{key}", found[0], "is not a known placeholder", remedy)
