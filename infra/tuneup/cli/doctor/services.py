"""Google Cloud, or the registry and the emulator that a stack names instead."""

import re
from http import HTTPStatus

import requests

from tuneup.cli.doctor.diagnosis import Diagnosis
from tuneup.clients.google import LOG_IN, GoogleClient, GoogleError, may_pass
from tuneup.image.errors import ImageError
from tuneup.image.registry import Repository, is_on_this_machine

_RESOURCE_MANAGER = "https://cloudresourcemanager.googleapis.com/v1"
_KINDS_REGISTRY = "https://kind.sigs.k8s.io/docs/user/local-registry/"
CHECK_NETWORK = "Check the network, and any proxy."


def credentials(google: GoogleClient) -> Diagnosis:
    try:
        google.access_token()
    except GoogleError as error:
        problem = f"The application default credentials give no token ({error})."
        return Diagnosis(
            "credentials", "failed", problem, CHECK_NETWORK if may_pass(error) else LOG_IN
        )
    return Diagnosis("credentials", "ok", "The application default credentials give a token.")


def project(google: GoogleClient, project_id: str) -> Diagnosis:
    try:
        found = google.call("GET", f"{_RESOURCE_MANAGER}/projects/{project_id}")
    except GoogleError as error:
        fix = "Check gcp:project against `gcloud projects list`, and who you are logged in as."
        if error.api_is_off:
            # Google's message names the project, which can be the credentials' quota project.
            named = re.search(r"in project (\S+)", str(error))
            api = "cloudresourcemanager.googleapis.com"
            fix = (
                f"Run `gcloud services enable {api} --project {named[1] if named else project_id}`."
            )
        elif may_pass(error):
            fix = CHECK_NETWORK
        return Diagnosis("project", "failed", f"{project_id} cannot be read ({error}).", fix)
    if found.get("lifecycleState") != "ACTIVE":
        fix = f"Run `gcloud projects undelete {project_id}`, or name another."
        return Diagnosis("project", "failed", f"{project_id} is being deleted.", fix)
    return Diagnosis("project", "ok", project_id)


def registry(address: str) -> Diagnosis:
    try:
        Repository(f"{address}/trainer").manifest("latest")
    except ImageError as error:
        fix = error.remedy
        if is_on_this_machine(address.partition("/")[0]):
            fix = f"Start one that the nodes can reach. For kind: {_KINDS_REGISTRY}"
        return Diagnosis("registry", "failed", f"{error.problem}.", fix)
    return Diagnosis("registry", "ok", address)


def emulator(url: str) -> Diagnosis:
    try:
        reply = requests.get(f"{url}/storage/v1/b", params={"project": "tuneup"}, timeout=10)
        answers = reply.status_code == HTTPStatus.OK
    except requests.RequestException:
        answers = False
    if answers:
        return Diagnosis("emulator", "ok", url)
    fix = (
        "Start one. Beside kind: `docker run -d --name fake-gcs --network kind "
        "-p 127.0.0.1:4443:4443 fsouza/fake-gcs-server -scheme http`."
    )
    return Diagnosis("emulator", "failed", f"No Cloud Storage emulator answers at {url}.", fix)
