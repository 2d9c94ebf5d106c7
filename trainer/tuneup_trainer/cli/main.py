"""The command line. Heavy imports wait until there is work for them."""

import argparse
import gc
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tuneup_trainer.cli.samples import FLAGS, MODEL_DIR, run_from_flags, run_from_variables
from tuneup_trainer.runtime.logs import configure_logging
from tuneup_trainer.runtime.machine import is_leader, is_worker, usual_patience
from tuneup_trainer.runtime.placement import NodePlacement
from tuneup_trainer.runtime.process import Process
from tuneup_trainer.runtime.start import Start, inputs_for
from tuneup_trainer.spec import RESULT, BadInput, Fault, RunFailure, RunFile, RunResult
from tuneup_trainer.spec.documents import parse_document, read_document
from tuneup_trainer.spec.run import FINISHING
from tuneup_trainer.storage import open_store


def main(arguments: Sequence[str], process: Process | None = None) -> int:
    options = _parser().parse_args(arguments)
    configure_logging()
    process = process or Process()
    try:
        if options.command == "predict":
            _predict(options, process.scratch)
            return process.end(None)
        if options.command == "export":
            with _importing_torch():
                from tuneup_trainer.cli.unfinished import export_unfinished

            trust = options.trust_remote_code
            export_unfinished(options.output, options.out, process.scratch, trust=trust)
            return process.end(None)
        flags = {flag: value for flag, value in vars(options).items() if flag in FLAGS}
        run = _read_run(options.run, flags, for_training=options.command != "check")
        base = options.run.absolute().parent if options.run else Path.cwd()  # For relative paths.
        if options.command == "check":
            from tuneup_trainer.cli.check import check

            check(run, inputs_for(run, base, process.scratch), options.show, options.json)
            failure = None
        else:
            start = Start(run, base, process.scratch, process.ending)
            failure = _train(start, process, arguments)
    except Exception as error:
        return process.fail(error)
    return process.end(failure)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m tuneup_trainer", description="Fine-tune a model.")
    parser.set_defaults(run=None)
    commands = parser.add_subparsers(dest="command")
    train = commands.add_parser("train", help="train, or resume, a run")
    check = commands.add_parser("check", help="show the data as training would see it")
    for command in (train, check):
        command.add_argument("run", nargs="?", type=Path, help="a run file (default: $TUNEUP_RUN)")
    check.add_argument("--show", type=int, default=3, metavar="N", help="examples to show")
    predict = commands.add_parser("predict", help="answer with a finished run's base and result")
    predict.add_argument("output", help="the run's output folder or gs:// prefix")
    predict.add_argument("texts", nargs="*", metavar="text", help="`-` reads standard input")
    predict.add_argument("--input", metavar="FILE", help="answer each row of this file instead")
    predict.add_argument("--out", type=Path, metavar="FILE", help="where those answers go")
    predict.add_argument("--transform", metavar="FILE.py:NAME", help="apply this to each row first")
    predict.add_argument("--system", help="the system text (default: that of the rows)")
    predict.add_argument("--max-new-tokens", type=int, default=128, metavar="N")
    predict.add_argument("--base", help="the base model, if it has moved")
    export = commands.add_parser("export", help="save the weights of a run's last checkpoint")
    export.add_argument("output", help="the run's output folder or gs:// prefix")
    export.add_argument("out", type=Path, help="the folder to save them under")
    for command in (predict, export):
        command.add_argument(
            "--trust-remote-code", action="store_true", help="run the model's code"
        )
    for command in (check, predict):
        command.add_argument("--json", action="store_true", help="print one JSON document")
    for each in (parser, train, check):
        older = each.add_argument_group("in place of a run, the flags of Google's Vertex AI sample")
        for flag, (key, _) in FLAGS.items():
            older.add_argument(flag, dest=flag, metavar=key, default=argparse.SUPPRESS)
    return parser


def _read_run(path: Path | None, flags: dict[str, str], for_training: bool) -> RunFile:
    if flags and (path or os.environ.get("TUNEUP_RUN")):
        raise BadInput(
            Fault(flag, value, "cannot be given beside a run", f"set {FLAGS[flag][0]} in it")
            for flag, value in flags.items()
        )
    if path:
        document = read_document(path)
    elif text := os.environ.get("TUNEUP_RUN"):
        document = parse_document(_run_in(text), "TUNEUP_RUN")
    elif os.environ.get("MODEL_NAME") and not flags:
        return run_from_variables(os.environ)
    elif flags or os.environ.get(MODEL_DIR):
        return run_from_flags(flags, os.environ)
    else:
        remedy = "run `python -m tuneup_trainer train RUN.yaml`, or set TUNEUP_RUN or MODEL_NAME"
        raise BadInput.of("", None, "No run was given", remedy)
    if isinstance(document, dict) and not for_training:
        document = {"output": "."} | document  # Checking writes nothing.
    return RunFile.parse(document, str(path or "TUNEUP_RUN"))


def _run_in(variable: str) -> str:
    """The run's text: the variable itself or, for a large run, the file that it names."""
    if not variable.startswith(("gs://", "/")):
        return variable
    folder, _, name = variable.rpartition("/")
    if (content := open_store(folder, patience=usual_patience()).read(name)) is None:
        raise BadInput.of("TUNEUP_RUN", variable, "does not exist", "run `pulumi up --refresh`")
    return content.decode(json.detect_encoding(content), errors="replace")


def _predict(options: argparse.Namespace, scratch: Path) -> None:
    if options.max_new_tokens < 1:
        raise BadInput.of("--max-new-tokens", options.max_new_tokens, "is too few", "use 1 or more")
    if (options.input or options.out or options.transform or not options.texts) and not (
        options.input and options.out and not options.texts
    ):
        remedy = "give either texts, or --input FILE with --out FILE"
        raise BadInput.of("", None, "It is not clear what to answer", remedy)
    with _importing_torch():
        from tuneup_trainer.predicting.file import answer_file
        from tuneup_trainer.predicting.finished_run import FinishedRun
        from tuneup_trainer.predicting.texts import compare_answers

    run = FinishedRun(options.output, scratch, options.base, options.trust_remote_code)
    predictor = run.predictor(options.system, options.max_new_tokens)
    if options.input:
        answer_file(run, predictor, options.input, options.out, options.transform)
    else:
        compare_answers(run, predictor, options.texts, options.json)


def _train(start: Start, process: Process, arguments: Sequence[str]) -> RunFailure | None:
    process.start = start
    if result := start.result():
        start.scores_again = bool(start.unscored(result))
        if not start.scores_again:
            _finish(start, result)
            return None
    elif os.environ.get(FINISHING):
        remedy = "restore it, or raise `attempt` to train the run again"
        raise BadInput.of("output", start.run.output, f"has lost its {RESULT}", remedy)
    if not is_worker():
        with _importing_torch():  # It asks torch how many GPUs there are.
            placement = NodePlacement.from_environment(start.run.device)
        if placement.nodes > 1 or placement.processes > 1:
            with _importing_torch():
                from tuneup_trainer.runtime.launch import launch

            return launch(placement, arguments, start, process)
    if is_leader():
        start.claim()
    with _importing_torch():
        from tuneup_trainer.training.job import train
        from tuneup_trainer.training.scoring import score_again, score_only

    work = score_only if start.run.evaluate.only else train
    (score_again if start.scores_again else work)(start)
    return None


@contextmanager
def _importing_torch() -> Iterator[None]:
    """Pause garbage collection, which would search torch's many permanent objects in vain."""
    modules = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules:
            gc.freeze()
        gc.enable()


def _finish(start: Start, result: RunResult) -> None:
    """One process sees to whatever a finished run lacks."""
    if not is_leader() or (not is_worker() and NodePlacement.from_environment("cpu").node_rank):
        return
    if shortfall := start.shortfall(result):
        start.claim()
        with _importing_torch():
            from tuneup_trainer.training.exporting import finish

        finish(start, result, shortfall)
    start.remove_examples(
        result.data
    )  # The start that finished the run may have been killed first.
