"""Make the project's Python environment, then run `sandbox.commands` in it.

This runs in the installers' own environment. There, `python -m sandbox.setup DIR FINAL_DIR SPEC...`
installs conda-forge packages for the rest of the sandbox.
"""

import asyncio
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from sandbox.cache import CACHE, ROOT, cached, one_at_a_time, say

# conda-forge's PyTorch is a 322 MB download; PyPI's brings 5 GB of CUDA on Linux.
PYTHON_AND_TORCH = ["python=3.12.12", "pytorch-cpu=2.13.0", "pip"]
LOCK_FILE = ROOT / "sandbox/requirements.txt"
UV = Path(sys.executable).with_name("uv")


def install_from_conda_forge(prefix: Path, specs: Sequence[str], final_prefix: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    async def solve_and_install() -> None:
        records = await solve(
            ["conda-forge"],
            specs,
            gateway=Gateway(cache_dir=CACHE / "downloads/conda-index"),
            virtual_packages=VirtualPackage.detect(),
        )
        await install(
            records,
            prefix,
            alternative_target_prefix=final_prefix,
            cache_dir=CACHE / "downloads/conda",
            show_progress=sys.stderr.isatty(),
        )

    asyncio.run(solve_and_install())


def _uv(*arguments: str | Path) -> None:
    subprocess.run([UV, "--quiet", "--cache-dir", CACHE / "downloads/uv", *arguments], check=True)


def _install_packages(prefix: Path) -> None:
    install_from_conda_forge(prefix, PYTHON_AND_TORCH, prefix)
    python = prefix / "bin/python"
    _compile_bytecode(python, prefix / "lib/python3.12")
    _uv("pip", "install", "--python", python, "--no-deps", "--compile-bytecode", "-r", LOCK_FILE)
    # A wheel imported before torch would load the system's older C++ library, and break torch.
    if (library := prefix / "lib/libstdc++.so.6").exists():
        preload = f"import ctypes; ctypes.CDLL({str(library)!r})\n"
        (prefix / "lib/python3.12/site-packages/libstdcxx.pth").write_text(preload)


def _compile_bytecode(python: Path, folder: Path) -> None:
    """Compile the packages, since conda-forge's bytecode is missing or stale as installed.

    Where Python may not write its own, half of each trainer's start would go on compiling torch.
    """
    # The status is ignored: packages carry a few files that are not valid Python.
    options = ["-qq", "-f", "-j0", "-x", r"/python3\.12/(.*/)?tests?/"]
    subprocess.call([python, "-W", "ignore", "-m", "compileall", *options, folder])


def _link_checkout(packages: Path) -> Path:
    """Give this clone the `.venv` that Pulumi.yaml names: the shared packages plus its own code."""
    venv = ROOT / ".venv"
    marker = venv / "linked-to"
    # Installing copies the version and the commands out of pyproject.toml.
    wanted = f"{packages}\n{ROOT}\n{(ROOT / 'pyproject.toml').read_text()}"
    if not marker.exists() or marker.read_text() != wanted:
        shutil.rmtree(venv, ignore_errors=True)
        _uv("venv", "--system-site-packages", "--python", packages / "bin/python", venv)
        install = ["install", "-q", "--no-deps", "--no-build-isolation", "--no-index", "-e"]
        subprocess.run([venv / "bin/python", "-m", "pip", *install, ROOT], check=True)
        marker.write_text(wanted)
    return venv


def main() -> None:
    try:
        packages = cached("python", [*PYTHON_AND_TORCH, LOCK_FILE.read_text()], _install_packages)
        with one_at_a_time("venv"):
            venv = _link_checkout(packages)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        say(f"Set-up failed: {error}\nRun the command again; finished steps are kept.")
        sys.exit(1)
    os.environ["PATH"] = f"{venv}/bin:{packages}/bin:{os.environ['PATH']}"
    # For the shared packages' own scripts, such as pytest, which do not see this clone's .venv.
    search = [f"{ROOT}/infra", f"{ROOT}/trainer", os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = ":".join(filter(None, search))
    # With this set, each of the tests' many processes would compile this clone's code again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Reading the libraries' types takes mypy minutes, so a new clone shares that work too.
    os.environ.setdefault("MYPY_CACHE_DIR", str(CACHE / "mypy"))
    os.environ["TUNEUP_DEV_INSTALLERS"] = str(UV.parent)
    python = str(venv / "bin/python")
    start = f"import sys; sys.path[0] = {str(ROOT)!r}; from sandbox.commands import main; main()"
    os.execv(python, [python, "-c", start, *sys.argv[1:]])


if __name__ == "__main__":
    install_from_conda_forge(Path(sys.argv[1]), sys.argv[3:], Path(sys.argv[2]))
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
