"""The pytest plugin of a worker: run only the test files that no other worker has claimed."""

import time
from collections import Counter
from pathlib import Path
from typing import cast
from urllib.parse import quote

import pytest

from sandbox.parallel import CLAIMS, PROGRESS


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--share", type=Path, help="the folder that this tier's workers share")


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Sharer(config.getoption("share")))


class Sharer:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._reports: list[pytest.TestReport] = []

    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if session.testsfailed or session.config.option.collectonly:
            return None  # pytest's own loop deals with these
        files: dict[Path, list[pytest.Item]] = {}
        for item in session.items:
            files.setdefault(item.path, []).append(item)
        # Slow files first, so that the workers end at about the same time.
        slow = {path for path, items in files.items() if items[0].get_closest_marker("slow")}
        for path in sorted(files, key=lambda path: (path not in slow, -path.stat().st_size)):
            name = files[path][0].nodeid.partition("::")[0]
            if self._claim(name):
                started = time.monotonic()
                _run(files[path], session)
                self._report(name, time.monotonic() - started)
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self._reports.append(report)

    def _claim(self, name: str) -> bool:
        try:
            (self._folder / CLAIMS / quote(name, safe="")).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def _report(self, name: str, seconds: float) -> None:
        counts = Counter(report.outcome for report in self._reports)
        outcome = ", ".join(f"{count} {word}" for word, count in sorted(counts.items()))
        failed = [report.nodeid.partition("::")[2] for report in self._reports if report.failed]
        names = f"; FAILED {', '.join(failed)}" if failed else ""
        self._reports.clear()
        with (self._folder / PROGRESS).open("a") as progress:
            progress.write(f"{name}: {outcome} in {seconds:.0f} s{names}\n")


def _run(items: list[pytest.Item], session: pytest.Session) -> None:
    # pytest keeps the fixtures that the next test shares. The next file is not known yet, so the
    # session takes its place, and only the session's fixtures stay.
    following = [*items[1:], cast(pytest.Item, session)]
    for item, next_item in zip(items, following, strict=True):
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=next_item)
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        if session.shouldstop:
            raise session.Interrupted(session.shouldstop)
