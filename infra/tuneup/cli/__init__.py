"""The `tuneup` command."""

import importlib

import typer

app = typer.Typer(
    help="Check a stack, watch its runs and use their results. `pulumi up` deploys.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
# Each module's COMMANDS maps its functions to an example of their use.
_MODULES = [
    *("init.command", "doctor.command", "schema", "stacks", "review.command"),
    *("runs.status.command", "runs.logs", "runs.train", "runs.results.command"),
    "storage_report.command",
]
for module in _MODULES:
    for command, example in importlib.import_module(f"{__name__}.{module}").COMMANDS.items():
        app.command(epilog=f"Example: tuneup {example}")(command)
