"""`./dev demo`: `pulumi up` on the local stack, through to a trained adapter."""

import json
import math
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import yaml

from sandbox import demo_serving
from sandbox.cache import ROOT, say, step
from sandbox.cluster.outside import obstacle, run_in_sandbox
from sandbox.local_stack import (
    STACK,
    STAGED_MODELS,
    fetch_model,
    local_settings,
    make_project,
    pulumi,
)
from tuneup.cli.files import shell_path
from tuneup.cli.runs.fetch import fetch_output
from tuneup.cli.runs.finding import FoundRun
from tuneup.config.sources import from_file
from tuneup.pipeline import plan_and_check
from tuneup.plan.stack import RunPlan
from tuneup_trainer.spec import RESULT, BadInput, RunOptions, RunResult, printable
from tuneup_trainer.spec.outputs import VALIDATION, Validation

_LONGEST_BAR = 40


def run_demo(data: Path | None, out: Path | None, *, serve: bool = False) -> int:
    started = time.monotonic()
    settings = local_settings(data.absolute() if data else None, serve=serve)
    try:  # before minutes of set-up
        run = _plan(settings)
        if out and out.exists() and (out.is_file() or any(out.iterdir())):
            raise BadInput.of("--out", str(out), "is not an empty folder", "name a new one")
    except BadInput as error:
        say(str(error))
        return 2
    out = out.absolute() if out else _new_folder(ROOT / "outputs", run.name)

    if data and (status := _trainer("check", run, out, quiet=True)):
        return status
    if reason := obstacle(node=True):
        say(f"No cluster: {reason}. Training the same run directly instead.")
        status = _trainer("train", run, out)
        if serve and not status:
            status = demo_serving.ask_this_machine(out)
    else:
        arguments = str(fetch_model()), str(out), json.dumps(settings)
        status = run_in_sandbox([sys.executable, "-m", "sandbox.demo", *arguments], node=True)
    if status == 0:
        print(summary(RunResult.model_validate_json((out / RESULT).read_bytes()), out))
        say(f"\nThe demo took {time.monotonic() - started:.0f} s, after the Python set-up.")
        print(next_steps(run.name, out))
        if serve:
            print(f"\n{(out / demo_serving.ANSWER).read_text(encoding='utf-8')}")
    return status


def _plan(settings: dict[str, Any]) -> RunPlan:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, f"Pulumi.{STACK}.yaml")
        file.write_text(yaml.safe_dump(settings))
        (run,) = plan_and_check(from_file(file, ROOT), offline=True).plan.runs.values()
    return run


def _new_folder(parent: Path, name: str) -> Path:
    folders = (parent / (f"{name}-{n}" if n > 1 else name) for n in range(1, sys.maxsize))
    return next(folder for folder in folders if not folder.exists())


def _trainer(command: str, run: RunPlan, out: Path, *, quiet: bool = False) -> int:
    """Run the trainer on this machine."""
    options = run.settings.model_dump(exclude_unset=True, include=set(RunOptions.model_fields))
    options |= {"id": run.id, "output": str(out), "device": "cpu"}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "run.json")
        file.write_text(json.dumps(options))
        return subprocess.call(
            [sys.executable, "-m", "tuneup_trainer", command, file],
            cwd=ROOT,
            stdout=subprocess.DEVNULL if quiet else None,
        )


def summary(result: RunResult, out: Path) -> str:
    lines = [f"\nTrained for {result.steps} steps."]
    if result.eval.base and result.eval.tuned:
        before, after = result.eval.base.loss, result.eval.tuned.loss
        lines.append(f"Held-out loss: {before:.3f} before, {after:.3f} after")
        validations = FoundRun.named(str(out)).rows(VALIDATION, Validation)
        curve = {0: before} | {row.step: row.loss for row in validations} if validations else {}
        for step_number, loss in curve.items():
            bar = "#" * math.ceil(_LONGEST_BAR * loss / max(curve.values()))
            lines.append(f"  step {step_number:>3}  {loss:6.3f}  {bar}")
    for sample in result.eval.samples[:1]:
        questions = re.findall(r"<\|im_start\|>user\n(.*?)<\|im_end\|>", sample.prompt, re.DOTALL)
        texts = {
            "Prompt": questions[-1] if questions else sample.prompt,
            "Before": sample.base,
            "After": sample.tuned,
        }
        lines += ["", *(f"{label:>6}: {' '.join(text.split())}" for label, text in texts.items())]
    return printable("\n".join([*lines, "", f"The adapter is in {out / 'adapter'}"]))


def next_steps(run: str, out: Path) -> str:
    dev, folder = "./dev" if Path.cwd() == ROOT else shlex.quote(str(ROOT / "dev")), shell_path(out)
    commands = {
        "Ask it something": f'predict {folder} "I was charged twice for the dashboard."',
        "See it on a page": f"report {folder}",
        "Try a recipe here": f"train --stack {STACK} {run} --steps 5",
    }
    lines = (f"{what + ':':<19}{dev} run tuneup {command}" for what, command in commands.items())
    return "\n" + "\n".join(lines)


def _deploy(model: Path, out: Path, settings: dict[str, Any]) -> int:
    """This part runs inside the sandbox."""
    project = make_project(model, settings)
    checked = plan_and_check(from_file(project / f"stacks/Pulumi.{STACK}.yaml"), offline=True)
    (run,) = checked.plan.runs.values()
    threading.Thread(target=_follow_logs, args=[run], daemon=True).start()
    with step("pulumi up"):
        status = pulumi(
            project, "up", "--yes", "--skip-preview", "--non-interactive", "--suppress-progress"
        )
    if status == 0:
        stored = FoundRun.named(run.output, checked.plan.emulator)
        fetch_output(stored, out, checkpoints=True, on_file=lambda _: None)
        # The model's copy ends with the sandbox, and peft finds the base model by this name.
        for file in [out / "adapter/adapter_config.json", out / "adapter/README.md"]:
            file.write_text(file.read_text().replace(f"{STAGED_MODELS}/", ""))
    if status == 0 and "tuneup:releases" in settings["config"]:
        return demo_serving.ask_the_cluster(project, checked.plan, out)
    return status


def _follow_logs(run: RunPlan) -> None:
    job = f"job/{run.workload.name}"
    command = ["kubectl", "logs", "--follow", "--namespace", run.workload.namespace, job]
    shown = False
    while not shown:
        time.sleep(2)
        logs = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )
        for line in logs.stdout or []:
            shown = True
            say(printable(f"    pod | {_message(line)}"))


def _message(line: str) -> str:
    try:
        return str(json.loads(line)["message"])
    except (ValueError, KeyError, TypeError):
        return line.rstrip()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C needs no traceback
    sys.exit(_deploy(Path(sys.argv[1]), Path(sys.argv[2]), json.loads(sys.argv[3])))
