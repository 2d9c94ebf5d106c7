"""Who may pull from an Artifact Registry repository."""

import json
import re
from dataclasses import dataclass

from tuneup.config.stack import Stack
from tuneup.observe import Unknown

# A project with a domain is written `example.com/name` in an image's name.
_IMAGE = re.compile(r"([a-z0-9-]+)-docker\.pkg\.dev/((?:[^/]+\.[^/]+/)?[^/.]+)/([^/]+)/.+")
_PULLING = {f"roles/artifactregistry.{role}" for role in ["reader", "writer", "repoAdmin", "admin"]}


@dataclass(frozen=True)
class RepositoryPlace:
    location: str
    project: str
    name: str

    @classmethod
    def of(cls, image: str) -> "RepositoryPlace | None":
        """None for an image in any other registry."""
        found = _IMAGE.fullmatch(image)
        return cls(found[1], found[2].replace("/", ":"), found[3]) if found else None


def observe_pullers(stack: Stack) -> set[str] | Unknown | None:
    """None unless the stack's prebuilt image lies in another project's Artifact Registry."""
    place = RepositoryPlace.of(stack.config.image.prebuilt or "")
    if place is None or place.project == stack.google.project:
        return None
    import pulumi_gcp as gcp

    try:
        policy = gcp.artifactregistry.get_repository_iam_policy(
            project=place.project, location=place.location, repository=place.name
        ).policy_data
    except Exception as error:  # Pulumi raises a bare Exception for a failed look-up
        return Unknown(f"{' '.join(str(error).split()).rstrip('.')}.")
    bindings = json.loads(policy or "{}").get("bindings", [])
    return {member for each in bindings if each["role"] in _PULLING for member in each["members"]}
