"""Turn a browser's address for the hub or Cloud Storage into a name, `hf://` or `gs://`."""

import re
from urllib.parse import unquote

_HUB = r"(?i:https?://(?:www\.)?(?:huggingface|hf)\.co/)"
_NAME = r"\w[\w.-]*"
_REVISION = r"(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+)"
_MODEL = re.compile(
    rf"(?:{_HUB}|hf://)(?:models/)?(?!(?:datasets|spaces|collections|buckets)/)"
    rf"(?P<name>{_NAME}(?:/{_NAME})?)(?:(?:/tree/|/commit/|@){_REVISION})?/?"
)
_DATA_SET = re.compile(
    rf"{_HUB}datasets/(?P<name>{_NAME}/{_NAME})"
    rf"(?:/viewer|/(?:tree|blob|resolve|raw)/{_REVISION}(?P<path>/.+?)?)?/?"
)
_IN_A_BUCKET = re.compile(
    r"https://(?:storage\.googleapis\.com(?!/(?:download/)?storage/v1/)|storage\.cloud\.google\.com"
    r"|console\.cloud\.google\.com/storage/browser(?:/_details)?)/(?P<path>[^;]+)(?:;.*)?"
)
# A query that picks a version or grants access cannot be dropped, so its address is left as it is.
_QUERY_THAT_COUNTS = re.compile(r"\?.*(generation|signature|token)", re.IGNORECASE)


def _page(text: str) -> str:
    text = text.strip()
    if text.lower().startswith("http") and not _QUERY_THAT_COUNTS.search(text):
        text = re.split("[?#]", text)[0]
    return re.sub(r"^[A-Za-z]+://", lambda scheme: scheme[0].lower(), text)


def bucket(text: str) -> str:
    page = _page(text)
    if (found := _IN_A_BUCKET.fullmatch(page)) and "?" not in page:
        return f"gs://{unquote(found['path'])}"
    return page if text.lower().startswith("gs://") and not text.startswith("gs://") else text


def data(text: str) -> str:
    page = _page(text)
    if (found := _DATA_SET.fullmatch(page)) and "?" not in page:
        revision = "" if found["revision"] in (None, "main") else f"@{found['revision']}"
        return f"hf://{found['name']}{revision}{unquote(found['path'] or '')}"
    return page if page.startswith("hf://") else bucket(text)


def model_at_revision(text: str) -> tuple[str, str] | None:
    """The hub name and the revision, `main` if it names none, that a model's page shows."""
    found = _MODEL.fullmatch(_page(text))
    return (found["name"], unquote(found["revision"] or "main")) if found else None


def model(text: str) -> str:
    """A model's name or prefix. A page of a revision other than `main` is left as it is."""
    found = model_at_revision(text)
    return found[0] if found and found[1] == "main" else bucket(text)
