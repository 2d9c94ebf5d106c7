"""`./dev test --jobs`, with real pytest workers on a small suite of its own."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from sandbox.cache import ROOT
from tests.support.project import eventually

START = """
import pathlib, signal
from sandbox import commands, tiers
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
tiers.ROOT = pathlib.Path.cwd()
# The engine tier runs here as the unit tier does, with no sandbox.
tiers.obstacle = lambda node: None
tiers._set_up = lambda tier, files: None
options = tiers._xdist_options
tiers._xdist_options = lambda tier, workers: options("unit", workers)
commands.main()
"""
ONLY_XDIST = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "xdist.plugin"}
CONFTEST = """
import os, pathlib, time, pytest

@pytest.fixture(scope="session")
def note():
    def note(what):
        with open("notes", "a") as notes:
            notes.write(f"{os.getpid()} {what}\\n")
    note("session")
    return note

@pytest.fixture(scope="module")
def module(note, request):
    note(f"set-up-{request.path.stem}")
    yield
    note(f"tear-down-{request.path.stem}")

@pytest.fixture
def two_workers(note):
    deadline = time.monotonic() + 120
    while pathlib.Path("notes").read_text().count("session") < 2:
        assert time.monotonic() < deadline
        time.sleep(0.05)
"""
PASSING = """
def test_first(module, two_workers, note): note("first")
def test_second(module, note): note("second")
"""


@pytest.fixture
def start(tmp_path):
    def start(files, *arguments):
        (tmp_path / "pytest.ini").touch()
        for name, text in {"conftest.py": CONFTEST, **files}.items():
            path = (tmp_path / "tests/unit" / name).resolve()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return subprocess.Popen(
            [sys.executable, "-c", START, "test", "--tier=unit", "--jobs=2", *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(ROOT)} | ONLY_XDIST,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    return start


def finish(process):
    output = process.communicate(timeout=180)[1]
    return process.returncode, output


def test_workers_share_the_files_and_run_each_whole_and_once(start, tmp_path):
    names = ["test_a", "test_b", "inner/test_c", "test_d", "other/test_e"]
    status, output = finish(start({f"{name}.py": PASSING for name in names}))
    assert status == 0, output
    assert output.splitlines()[-1].startswith("unit tier: passed")
    for name in names:
        assert output.count(f"tests/unit/{name}.py: 2 passed in ") == 1

    by_worker = {}
    for line in (tmp_path / "notes").read_text().splitlines():
        by_worker.setdefault(line.split()[0], []).append(line.split()[1])
    (session, *first), (other_session, *second) = by_worker.values()
    assert session == other_session == "session"
    notes = first + second
    assert sorted(notes[i : i + 4] for i in range(0, len(notes), 4)) == [
        [f"set-up-test_{name}", "first", "second", f"tear-down-test_{name}"] for name in "abcde"
    ]


@pytest.mark.parametrize(
    ("broken", "shown"),
    [
        ("def test_it(): assert 'this' == 'that'", " s; FAILED test_it"),
        ("import logging\ndef test_it(): logging.error(chr(0xDCFF)); 1 / 0", " \\udcff\n"),
        ("def test_it(absent): pass", "fixture 'absent' not found"),
        ("import absent", "No module named 'absent'"),
        ("import os\ndef test_it(): os.kill(os.getpid(), 9)", "crashed while running"),
    ],
    ids=["assertion", "no UTF-8", "set-up", "collection", "killed"],
)
def test_a_fault_in_one_worker_fails_the_run(start, broken, shown):
    files = {f"test_{name}.py": "def test_it(note): note('ran')" for name in "abc"}
    status, output = finish(start(files | {"test_broken.py": broken}))
    assert status == 1
    assert shown in output
    assert output.splitlines()[-1].startswith("unit tier: failed")


def test_slow_files_start_first_and_then_large_ones(start, tmp_path):
    noting = "def test_it(note): note(__name__)\ndef test_waits(two_workers): pass\n"
    noting += "def test_more(): pass\n"
    slow = "import pytest\npytestmark = pytest.mark.slow\n"
    files = {f"test_{name}.py": noting + "#" * 99 for name in "ab"}
    files |= {"test_large.py": noting + "#" * 999, "test_slow.py": slow + noting}
    status, output = finish(start(files))
    assert status == 0, output
    began = [word for word in (tmp_path / "notes").read_text().split() if word.startswith("test_")]
    assert set(began[:2]) == {"test_slow", "test_large"}


def test_an_idle_worker_ends_and_the_next_tier_starts_while_the_last_file_runs(start):
    waits = """
import pathlib, psutil, time
def workers():
    return sum(each.status() != "zombie" for each in psutil.Process().parent().children())
def test_it():
    deadline = time.monotonic() + 120
    while not pathlib.Path("engine-started").exists() or workers() > 1:
        assert time.monotonic() < deadline
        time.sleep(0.05)
"""
    files = {
        "test_short.py": "def test_it(): pass",
        "test_waits.py": waits,
        "../engine/test_fails.py": "def test_it(): open('engine-started', 'w').close(); assert 0",
    }
    status, output = finish(start(files, "--tier=engine"))
    verdicts = [line.partition(" in ")[0] for line in output.splitlines()[-2:]]
    assert (status, verdicts) == (1, ["unit tier: passed", "engine tier: failed"]), output


def test_selecting_nothing_is_no_pass(start):
    status, output = finish(start({"test_a.py": PASSING, "test_b.py": PASSING}, "-k=absent"))
    assert (status, output.splitlines()[-1]) == (1, "unit tier: no tests selected")


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)],
    ids=["ctrl-c", "term"],
)
def test_an_interruption_ends_every_worker_quietly(start, tmp_path, send, number):
    endless = "import time\ndef test_it(note): note('waiting'); time.sleep(999)"
    process = start({f"test_{name}.py": endless for name in "abc"})
    notes = tmp_path / "notes"
    eventually(lambda: notes.exists() and notes.read_text().count("waiting") == 2)
    (controller,) = psutil.Process(process.pid).children()
    workers = controller.children()
    send(process.pid, number)
    status, output = finish(process)
    assert status == 128 + number
    assert "Traceback" not in output
    assert [worker.is_running() for worker in workers] == [False, False]
    assert not controller.is_running()
