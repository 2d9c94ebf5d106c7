"""How a project names the tuneup that it deploys with.

Never by its bare name: on the package index, that is someone else's.
"""

import importlib.metadata
import importlib.util
import json
import re
import sys
import zipfile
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

Pin = str | Path
"""An address, or a wheel to copy into the project so that its clones and workflows have it."""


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
        return source
    path = Path(source).expanduser()
    if not (_WHEEL.fullmatch(path.name) and zipfile.is_zipfile(path)):
        raise BadInput.of("--source", source, "pins no build of tuneup", _REMEDY)
    return path


def requirement_for(pin: Pin) -> str:
    return f"./{VENDOR}/{pin.name}" if isinstance(pin, Path) else f"tuneup @ {pin}"


def _origin() -> dict[str, Any]:
    """What the installer recorded (PEP 610). It leaves out any login."""
    installed = importlib.metadata.distributions(name="tuneup")
    recorded = next((each.read_text("direct_url.json") for each in installed), None)
    return dict(json.loads(recorded or "{}"))


def _installed(scratch: Path) -> Pin:
    origin = _origin()
    if not origin:
        raise BadInput.of("--source", None, "is needed, as this install has no origin", _REMEDY)
    url: str = origin["url"]
    if vcs := origin.get("vcs_info"):
        return f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    checksum = origin.get("archive_info", {}).get("hashes", {}).get("sha256")
    if not url.startswith("file:"):
        return f"{url}#sha256={checksum}" if checksum else url
    path = Path(url2pathname(urlsplit(url).path))
    if not path.exists() or (checksum and checksum != sha256_of(path)):
        problem = f"is needed, as tuneup was installed from {path}, which has gone or changed"
        raise BadInput.of("--source", None, problem, _REMEDY)
    return path if path.suffix == ".whl" else build_wheel(path, scratch)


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
