"""Kinds of value in a stack file, each with the rule that its service enforces."""

import re
from typing import Annotated

from pydantic import AfterValidator

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_BYTES = {"Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "M": 10**6, "G": 10**9, "T": 10**12}
_LABEL = r"[a-z]([-a-z0-9]*[a-z0-9])?"
_LABEL_RULE = "lowercase letters, digits and hyphens, starting with a letter"
_HOST = r"(localhost|[a-z0-9-]+(\.[a-z0-9-]+)+|[a-z0-9-]+(?=:))(:\d+)?"
_PATH = r"(/[a-z0-9]+([._-]+[a-z0-9]+)*)"
LONGEST_RUN_NAME = 40


def rule(pattern: str, problem: str, remedy: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{problem}; {remedy}")
        return value

    return AfterValidator(check)


def _label(what: str, longest: int, shortest: int = 1) -> AfterValidator:
    pattern = rf"(?=.{{{shortest},{longest}}}\Z){_LABEL}"
    return rule(pattern, f"is not {what}", f"use {shortest} to {longest} {_LABEL_RULE}")


def seconds(duration: str) -> int:
    return round(
        sum(float(n) * _SECONDS[unit] for n, unit in re.findall(r"([\d.]+)(\w)", duration))
    )


def mebibytes(size: str) -> int:
    number = size.rstrip("MGTi")
    return round(float(number) * _BYTES[size.removeprefix(number)] / 2**20)


Text = Annotated[str, rule(r"\S(.*\S)?", "is empty or has spaces around it", "give it a value")]
RunName = Annotated[str, _label("a run name", LONGEST_RUN_NAME)]
StackName = Annotated[str, _label("a name for resources", 30)]
RepositoryName = Annotated[str, _label("a repository name", 63)]
MachineType = Annotated[
    str, rule(r"[\w.-]{1,63}", "is not a machine type", "use one such as g2-standard-8")
]
AccountId = Annotated[str, _label("a service account id", 30, shortest=6)]
KubernetesName = Annotated[
    str,
    rule(
        r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?",
        "is not a Kubernetes name",
        "use 1 to 63 lowercase letters, digits and hyphens",
    ),
]
ProjectId = Annotated[
    str,
    rule(
        r"([a-z0-9.-]+:)?[a-z][-a-z0-9]{4,28}[a-z0-9]",
        "is not a project id",
        "use the id that `gcloud projects list` shows, not the name or number",
    ),
]
Region = Annotated[str, rule(r"[a-z]+-[a-z]+\d+", "is not a region", "use one such as us-central1")]
Location = Annotated[
    str, rule(r"[a-zA-Z][-a-zA-Z0-9]+", "is not a location", "use one such as us-central1")
]
BUCKET_NAME = r"(?!goog)(?!.*google)(?![\d.]+\Z)[a-z0-9][-_.a-z0-9]{1,61}[a-z0-9]"
BucketName = Annotated[
    str,
    rule(
        BUCKET_NAME,
        "is not a bucket name",
        "use 3 to 63 lowercase letters, digits, hyphens or dots, without gs:// or `google`",
    ),
]
Member = Annotated[
    str,
    rule(
        r"(user|group|serviceAccount):\S+@\S+|serviceAccount:\S+\[\S+\]|domain:\S+"
        r"|principal(Set)?://\S+",
        "is not an IAM member that may read results",
        "use user:, group: or serviceAccount: and an address, or principal://",
    ),
]
Url = Annotated[str, rule(r"https?://[^\s/]+", "is not an address", "use http://HOST:PORT")]
RegistryAddress = Annotated[
    str, rule(rf"{_HOST}{_PATH}*", "is not a registry", "use HOST/PATH, without https:// or a tag")
]
ImageName = Annotated[
    str,
    rule(
        rf"{_HOST}{_PATH}+(:\w[\w.-]*)?(@sha256:[0-9a-f]{{64}})?",
        "is not a full image name",
        "use HOST/PATH:TAG or HOST/PATH@sha256:DIGEST",
    ),
]
Duration = Annotated[
    str,
    rule(r"(?=.*[1-9])(\d+(\.\d+)?[dhms])+", "is not a length of time", "write it as 90m or 6h"),
]
Size = Annotated[
    str, rule(r"(?=.*[1-9])\d+(\.\d+)?[MGT]i?", "is not a size", "write it as 512Mi or 24Gi")
]
