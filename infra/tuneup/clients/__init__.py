"""One client each for Google Cloud, Kubernetes and the Pulumi CLI."""

from typing import Any

from tuneup_trainer.spec import BadInput

Json = dict[str, Any]


class NoAnswer(Exception):
    """A service could not be asked, or refused to say. That stops no run."""


class NoAccess(BadInput):
    """This machine cannot look at what a setting names, which need not be the stack's fault."""
