"""What a run's machines have cost so far: an estimate, and not Google's bill."""

from dataclasses import dataclass
from datetime import datetime

from tuneup.backends.base import Activity
from tuneup.config.compute import AUTO
from tuneup.config.stack import Stack
from tuneup.plan.cost import price_of
from tuneup.plan.stack import RunPlan


@dataclass(frozen=True)
class Cost:
    dollars: float | None = None
    """None if the time or the price is not known."""
    machine_seconds: float | None = None
    """Summed over every start and every node."""
    leaves_out: tuple[str, ...] = ()
    """What the price does not count, each with the setting that would supply it."""


def held_seconds(activity: Activity, replicas: int, now: datetime) -> float | None:
    """The machine time of a command or a benchmark, which keep no log to measure it by."""
    if activity.began is None:
        return None
    return max(((activity.ended or now) - activity.began).total_seconds(), 0) * replicas


def priced(stack: Stack, run: RunPlan, machine_seconds: float | None) -> Cost:
    """All of the time is priced as the run is placed now."""
    price = price_of(stack, run.workload)
    leaves_out = tuple(f"{gap.what} ({gap.key})" for gap in price.gaps)
    if machine_seconds is None or price.hourly is None or run.settings.compute.gpu == AUTO:
        return Cost(None, machine_seconds, leaves_out)
    dollars = price.hourly / run.workload.replicas * machine_seconds / 3600
    return Cost(dollars, machine_seconds, leaves_out)
