"""The Hugging Face hub's token, and requests to it that wait out its failures."""

import logging
import os
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from tuneup_trainer.spec import BadInput
from tuneup_trainer.storage import StorageError
from tuneup_trainer.storage.folder import NO_ROOM

log = logging.getLogger(__name__)
T = TypeVar("T")

LISTING_SECONDS = 20
"""The timeout for a list of files, to which the hub's client gives none."""
_LONGEST_FAILING_REQUEST = 60
_TOKEN_SECRET = "TUNEUP_HF_TOKEN_SECRET"
_GIVE_A_TOKEN = "set HF_TOKEN (in a stack, tuneup:hf_token)"


class MayNeedToken(BadInput):
    """The hub refused a request that it may grant with another token."""


def provide_token(patience: float) -> None:
    """Set HF_TOKEN from Secret Manager, since Vertex AI cannot put a secret in a variable."""
    version = os.environ.get(_TOKEN_SECRET, "").strip()
    if version and not os.environ.get("HF_TOKEN", "").strip():
        from tuneup_trainer.storage.secret_manager import read_secret

        os.environ["HF_TOKEN"] = read_secret(_TOKEN_SECRET, version, patience)


def ask_hub(request: Callable[[], T], key: str, name: str, what: str, patience: float) -> T:
    """Make `request` for `what` of the repository `name`, again and again while that may help.

    Raises BadInput if the hub refuses it, and StorageError for any other failure. Large files come
    through Xet, whose failures are built-in exceptions, so none can be judged by its type alone.
    """
    from google.api_core.retry import Retry

    started, deadline = time.monotonic(), None

    def is_worth_waiting(error: Exception) -> bool:
        nonlocal deadline
        if _refusal(error, key, name, what) or not _may_pass(error):
            return False
        now = time.monotonic()
        if deadline is None:
            # Time that a long download spent making progress is not waiting.
            deadline = max(started, now - _LONGEST_FAILING_REQUEST) + patience
            log.info("Cannot fetch %s of %s yet: %s", what, name, _reason(error))
        return now + _seconds_to_reset(error) < deadline

    retry = Retry(
        is_worth_waiting,
        initial=0.2,
        maximum=min(patience / 8, 10),
        timeout=None,
        on_error=lambda error: time.sleep(_seconds_to_reset(error)),
    )
    try:
        return retry(request)()
    except Exception as error:
        if refusal := _refusal(error, key, name, what):
            raise refusal from None
        problem = f"Cannot fetch {what} of {name} from the hub: {_reason(error)}."
        raise StorageError(problem) from error


def _refusal(error: Exception, key: str, name: str, what: str) -> BadInput | None:
    """The error to raise, if the user has to change something."""
    from huggingface_hub import errors, get_token

    if isinstance(error, errors.GatedRepoError):
        why = "the token has no access" if get_token() else "no token is set"
        remedy = f"accept its terms on the hub, and {_GIVE_A_TOKEN} to that account's token"
        return MayNeedToken.of(key, name, f"is gated, and {why}", remedy)
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        remedy = f"check the name; for a private one, {_GIVE_A_TOKEN}"
        return MayNeedToken.of(key, name, "was not found, here or on the hub", remedy)
    if isinstance(error, errors.RevisionNotFoundError):
        return BadInput.of(key, name, "has no such revision", "check the revision")
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return BadInput.of(key, name, f"has no {what}", "check the name")
    if (status := _status(error)) in (401, 403):
        remedy = f"check the name, and {_GIVE_A_TOKEN} to a token that may read it"
        return MayNeedToken.of(key, name, f"was refused by the hub ({status})", remedy)
    return None


def _may_pass(error: Exception) -> bool:
    from huggingface_hub import is_offline_mode

    if status := _status(error):
        return status in (408, 429) or status >= 500
    from_disk = getattr(error, "errno", None) and not isinstance(
        error, ConnectionError | TimeoutError
    )
    is_full = any(f"(os error {number})" in str(error) for number in NO_ROOM)  # As Xet says it.
    return not (from_disk or is_full or is_offline_mode())


def _reply(error: Exception) -> Any:
    """The hub's answer. Its client often wraps the error that holds it."""
    return getattr(error, "response", None) or getattr(error.__cause__, "response", None)


def _status(error: Exception) -> int | None:
    return getattr(_reply(error), "status_code", None)


def _seconds_to_reset(error: Exception) -> int:
    """How long the hub says that its rate limit will go on refusing."""
    from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]

    limit = parse_ratelimit_headers(_reply(error).headers) if _status(error) == 429 else None
    return limit.reset_in_seconds if limit and not limit.remaining else 0


def _reason(error: Exception) -> str:
    from huggingface_hub import is_offline_mode

    if is_offline_mode():
        return "HF_HUB_OFFLINE is set, and it is not in the local cache"
    if seconds := _seconds_to_reset(error):
        return f"its rate limit is used up for {seconds} s more"
    if status := _status(error):
        return f"it answered {status}"
    cause = error.__cause__ or error
    # An address can hold a signature.
    words = re.sub(r"\?\S+", "", str(cause).strip().partition("\n")[0]).rstrip(".")
    return f"{type(cause).__name__} ({words})"
