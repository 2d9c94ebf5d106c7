"""The whole comment, in as much detail as GitHub has room for."""

import sys
from collections.abc import Iterator, Sequence

from tuneup.cli.review.inert import Quoter
from tuneup.cli.review.outcome import Outcome
from tuneup.cli.review.sections import Detail, Sections
from tuneup.cli.review.summary import summary

MARKER = "<!-- tuneup comment -->"
LIMIT = 65536
"""The longest comment that GitHub takes. It counts characters, so counting bytes is safe."""

_ALL = sys.maxsize
_LEVELS = {
    Detail(_ALL): "",
    Detail(_ALL, properties=False): "the resources' properties are left out",
    Detail(_ALL, resources=False): "the resource diff is left out",
    Detail(50, resources=False): "the resource diff is left out, and lists end at 50 rows",
    Detail(15, resources=False): "the resource diff is left out, and lists end at 15 rows",
    Detail(3, resources=False): "the resource diff is left out, and lists end at 3 rows",
}
_OFFLINE = (
    "Planned with no credentials, against the base branch's stack files and not what is deployed. "
    "Replacements, deletions and grants beyond buckets are not known."
)


def comment_for(outcomes: Sequence[Outcome]) -> str:
    quote = Quoter(secret for outcome in outcomes for secret in outcome.secrets)
    ordered = sorted(outcomes, key=_urgency)
    return next(
        text for text in _shorter_and_shorter(ordered, quote) if len(text.encode()) <= LIMIT
    )


def _urgency(outcome: Outcome) -> tuple[bool, bool, bool, str]:
    harmful = outcome.removed or bool(outcome.destructive)
    return not outcome.failed, not harmful, not outcome.changes_something, outcome.stack


def _shorter_and_shorter(outcomes: list[Outcome], quote: Quoter) -> Iterator[str]:
    for detail, left_out in _LEVELS.items():
        yield _written(outcomes, quote, detail, left_out)
    yield _written(outcomes, quote, None, "each stack gets one line")
    shown = len(outcomes)
    while shown := shown // 2:
        left_out = f"only {shown} of {len(outcomes)} stacks are listed"
        yield _written(outcomes[:shown], quote, None, left_out)


def _written(outcomes: list[Outcome], quote: Quoter, detail: Detail | None, left_out: str) -> str:
    looked_at = [outcome for outcome in outcomes if not outcome.skipped]
    parts = [f"{MARKER}\n### What merging this would do"]
    if looked_at:
        parts.append("\n".join(f"- {quote.code(x.stack)}: {summary(x)}" for x in looked_at))
    else:
        which = " that can be previewed" if outcomes else ""
        parts.append(f"Nothing: it affects no stack{which}.")
    if any(outcome.offline for outcome in looked_at):
        parts.append(f"> {_OFFLINE}")
    if left_out:
        parts.append(
            f"> To fit GitHub's size limit, {left_out}. "
            "`pulumi preview --diff --stack NAME` shows everything."
        )
    for outcome in looked_at:
        if detail and (sections := list(Sections(outcome, quote, detail))):
            if len(looked_at) > 1:
                parts.append(f"#### {quote.code(outcome.stack)}")
            parts += sections
    if skipped := [f"{quote.code(x.stack)} {x.skipped}" for x in outcomes if x.skipped]:
        parts.append(f"<sub>Skipped: {'; '.join(skipped)}.</sub>")
    return "\n\n".join(parts) + "\n"
