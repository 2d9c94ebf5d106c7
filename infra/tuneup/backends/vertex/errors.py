"""What each refusal means: whether to try again, and what the user can do."""

import re
from collections.abc import Mapping
from typing import Any

from tuneup.clients.google import LOG_IN

_API_OFF = re.compile(r"SERVICE_DISABLED|has not been used in project")
_ACCOUNT = re.compile(r"service.?(account|agent)", re.IGNORECASE)


class VertexError(Exception):
    """A message for the user, with a remedy."""


class Passing(VertexError):
    """Worth trying again."""


class Unanswered(Passing):
    """The call may or may not have taken effect."""


class Settling(VertexError):
    """Would also be the answer for an account, a grant or an API that is only seconds old."""


class Missing(VertexError):
    pass


class WrongState(VertexError):
    pass


def refusal(code: int, error: Mapping[str, Any], project: str, region: str) -> VertexError:
    """`error` is Google's description, and empty if something else answered, such as a proxy."""
    said = " ".join(str(error.get("message", "no reason given")).split()).rstrip(".")
    answer = f"Vertex AI answered {code}: {said}."
    if code >= 500 or code == 408:
        return Unanswered(f"{answer} Try again in a few minutes.")
    if code == 429:
        return Passing(
            f"{answer} Wait for other jobs to end, choose another GPU or region, or ask for more "
            f"quota in {region} at https://console.cloud.google.com/iam-admin/quotas"
            f"?project={project}"
        )
    if error.get("status") == "ABORTED":
        return Passing(f"{answer} Try again in a few minutes.")
    if code == 401:
        return VertexError(f"{answer} {LOG_IN}")
    if code == 403 and _API_OFF.search(str(error)):
        # Google's message says in which project: it can be the credentials' quota project.
        return Settling(
            f"The Vertex AI API is not enabled ({said}). "
            f"Run `gcloud services enable aiplatform.googleapis.com --project {project}`."
        )
    about_an_account = _ACCOUNT.search(said)
    if code == 403 or about_an_account:
        return (Settling if about_an_account else VertexError)(
            f"{answer} Whoever deploys needs roles/aiplatform.user on the project {project}, and "
            "roles/iam.serviceAccountUser on the job's service account."
        )
    if code == 404 or not error:
        return (Missing if error.get("status") == "NOT_FOUND" else VertexError)(
            f"{answer} Check the project ({project}), the region ({region}) and, if it is set, "
            "gcp:vertexAiCustomEndpoint."
        )
    return (WrongState if error.get("status") == "FAILED_PRECONDITION" else VertexError)(
        f"{answer} Correct that and try again; `tuneup render` shows the request."
    )
