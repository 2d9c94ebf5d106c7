"""How a project names the tuneup that it deploys with.

Never by its bare name: on the package index, that is someone else's.
"""

import importlib.metadata
import importlib.util
import json
import re
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from tuneup.clients.programs import ProgramFailed, output_of
from tuneup_trainer.spec import BadInput
from tuneup_trainer.storage import sha256_of

VENDOR = "vendor"
_REMEDY = "give --source a wheel of tuneup, or git+URL@COMMIT"
_GIT = re.compile(r"git\+(https?|ssh|file)://[^/\s]*/[^\s@#]+@[^\s@#]+")
_WHEEL = re.compile(r"tuneup-[\w.+!-]+\.whl")


@dataclass(frozen=True)
class Pin:
    requirement: str
    wheel: Path | None = None
    """A wheel to copy into the project, so that its clones and workflows can install it."""


def choose_pin(source: str | None, scratch: Path) -> Pin:
    """By default the tuneup that is running. `scratch` may receive a wheel."""
    if source is None:
        return _installed(scratch)
    address = urlsplit(source)
    if address.password or (address.username and "ssh" not in address.scheme):
        remedy = "leave it out, and let git's credential helper or .netrc give it"
        raise BadInput.of("--source", None, "holds a login, which would be committed", remedy)
    is_wheel = _WHEEL.fullmatch(address.path.rpartition("/")[2]) and not re.search(r"\s", source)
    if _GIT.fullmatch(source) or (address.scheme in ("http", "https") and is_wheel):
        return Pin(f"tuneup @ {source}")
    path = Path(source).expanduser()
    if not (_WHEEL.fullmatch(path.name) and zipfile.is_zipfile(path)):
        raise BadInput.of("--source", source, "pins no build of tuneup", _REMEDY)
    return _vendored(path)


def _vendored(wheel: Path) -> Pin:
    return Pin(f"./{VENDOR}/{wheel.name}", wheel)


def _origin() -> dict[str, Any]:
    """What the installer recorded (PEP 610). It leaves out any login."""
    try:
        recorded = importlib.metadata.distribution("tuneup").read_text("direct_url.json")
    except importlib.metadata.PackageNotFoundError:
        recorded = None
    return dict(json.loads(recorded or "{}"))


def _installed(scratch: Path) -> Pin:
    origin = _origin()
    if not origin:
        raise BadInput.of("--source", None, "is needed, as this install has no origin", _REMEDY)
    url = origin["url"]
    if vcs := origin.get("vcs_info"):
        return Pin(f"tuneup @ {vcs['vcs']}+{url}@{vcs['commit_id']}")
    checksum = origin.get("archive_info", {}).get("hashes", {}).get("sha256")
    if not url.startswith("file:"):
        return Pin(f"tuneup @ {url}" + (f"#sha256={checksum}" if checksum else ""))
    path = Path(url2pathname(urlsplit(url).path))
    if not path.exists() or (checksum and checksum != sha256_of(path)):
        problem = f"is needed, as tuneup was installed from {path}, which has gone or changed"
        raise BadInput.of("--source", None, problem, _REMEDY)
    return _vendored(path if path.suffix == ".whl" else build_wheel(path, scratch))


def build_wheel(checkout: Path, folder: Path) -> Path:
    # With the build backend at hand, this needs no network.
    isolation = ["--no-build-isolation"] if importlib.util.find_spec("hatchling") else []
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", *isolation]
    try:
        output_of(*pip, "--wheel-dir", str(folder), str(checkout))
    except ProgramFailed as error:
        cause = str(error).rpartition("\n")[2]
        problem = f"is needed, as no wheel could be built from {checkout} ({cause})"
        raise BadInput.of("--source", None, problem, _REMEDY) from None
    return next(folder.glob("tuneup-*.whl"))
