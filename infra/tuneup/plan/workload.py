"""What a backend is asked to run."""

from dataclasses import dataclass
from typing import Any

from tuneup.plan.placement import Placement

STACK_LABEL = "tuneup/stack"
GOOGLE_STACK_LABEL = "tuneup-stack"  # Google's labels take no slash
RUN_LABEL = "tuneup/run"
ID_LABEL = "tuneup/id"
POD_FINGERPRINT = "tuneup/pod-fingerprint"


@dataclass(frozen=True)
class SecretValue:
    secret: str
    key: str
    optional: bool


@dataclass(frozen=True)
class Workload:
    name: str
    namespace: str
    labels: dict[str, str]
    attempt: int
    account: str
    command: list[str]
    environment: dict[str, str | SecretValue]
    placement: Placement
    overlay: dict[str, Any]
