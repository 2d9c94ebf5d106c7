"""Keep secrets out of text: those whose value is known, and those known by their shape."""

import base64
import json
import os
import re
from collections.abc import Iterable

MASK = "[secret]"
# Masking a shorter value would blank out ordinary words, and so give it away.
_SHORTEST = 8
SECRET_NAME = re.compile(
    r"(?:^|[_.\[])(?:TOKEN|SECRET|PASSWORD|PASSPHRASE|KEY|APIKEY|CREDENTIALS)(?:\]\.value)?$"
    r"|^gcp:(?:accessToken|credentials)$"
)
_SHAPES = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"
    r"|(?:hf_|gh[pousr]_|pul-)[A-Za-z0-9]{20,}[\w.-]*"
    r"|(?:github_pat_|ya29\.|AIza|\beyJ)[\w.-]{20,}"
    r"|(?<=://)[^/\s:@]+:[^/\s@]+(?=@)"
    r"|(?<=[Bb]earer )[\w.~+/=-]{16,}"
)
_ASSIGNED = re.compile(
    r"""((?:token|secret|password|api[-_]?key|signature)(?:=|",\s*"(?!-)))[^\s"'&]{8,}""",
    re.IGNORECASE,
)


class Scrubber:
    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {
            spelling
            for secret in secrets
            for value in [secret, secret.strip()]
            if len(value) >= _SHORTEST
            for spelling in [
                value,
                json.dumps(value)[1:-1],
                json.dumps(value, ensure_ascii=False)[1:-1],
                base64.b64encode(value.encode(errors="replace")).decode(),  # as in a Secret's data
            ]
        }
        self._spellings = sorted(spellings, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        return _ASSIGNED.sub(rf"\1{MASK}", _SHAPES.sub(MASK, text))


def fit_to_store(text: str) -> str:
    """The text as valid UTF-8, without secrets. Each call looks anew, as a token can come late."""
    named = (value for name, value in os.environ.items() if SECRET_NAME.search(name))
    secrets = [value for value in named if not value.startswith("projects/")]  # only an address
    return Scrubber(secrets)(text).encode(errors="backslashreplace").decode()
