"""What `./dev test` adds to pytest-xdist. The controlling pytest and its workers all load it."""

import gc
import os
from collections import Counter, defaultdict
from collections.abc import Generator, Sequence

import pytest
from xdist.workermanage import NodeManager, WorkerController  # type: ignore[import-untyped]

from sandbox.cache import say

# xdist kills a worker that takes 10 s to end, and removing a node's files can take longer.
NodeManager.EXIT_TIMEOUT = 120
# What the tests import lives for ever, so search it for no garbage, now or after collection.
gc.set_threshold(0)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--busy-fd", type=int, help="a pipe to close once a worker has no work left")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(FileReporter())
        config.pluginmanager.register(IdleWorkers(config.getoption("busy_fd")))
    elif "TUNEUP_SANDBOX" in os.environ:
        config.option.basetemp = "/dev/shm/pytest"  # the sandbox's own memory, which goes with it


def pytest_collection_finish() -> None:
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Put slow files first and then large ones, so that the workers end at about the same time."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (item.path not in slow, -item.path.stat().st_size, item.path))


@pytest.hookimpl(wrapper=True)
def pytest_report_to_serializable() -> Generator[None, object, object]:
    """Escape text that is not UTF-8, as a test of bad input may log. xdist would crash on it."""
    return _escaped((yield))


def _escaped(value: object) -> object:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {key: _escaped(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_escaped, value))
    return value


class IdleWorkers:
    """Ends each worker that has no work left, and tells `./dev test` to start the next tier."""

    def __init__(self, busy_fd: int) -> None:
        self._busy = os.fdopen(busy_fd, "w")
        self._workers = 0

    def pytest_xdist_newgateway(self) -> None:
        self._workers += 1

    def pytest_testnodedown(self, node: WorkerController) -> None:
        self._busy.close()
        self._workers -= 1
        # An idle sandbox would take time from the others. xdist ends the last, and waits for all.
        if self._workers > 0:
            node.gateway.exit()


class FileReporter:
    """Prints a line as each file ends."""

    def __init__(self) -> None:
        self._tests_left: Counter[str] = Counter()
        self._reports: defaultdict[str, list[pytest.TestReport]] = defaultdict(list)

    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._tests_left = Counter(test.partition("::")[0] for test in ids)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        file = report.nodeid.partition("::")[0]
        self._reports[file].append(report)
        if report.when == "teardown":
            self._tests_left[file] -= 1
            if not self._tests_left[file]:
                say(f"{file}: {_summary(self._reports.pop(file))}")


def _summary(reports: list[pytest.TestReport]) -> str:
    counts = Counter(each.outcome for each in reports if each.when == "call" or not each.passed)
    outcomes = ", ".join(f"{count} {word}" for word, count in sorted(counts.items()))
    summary = f"{outcomes} in {sum(each.duration for each in reports):.0f} s"
    failed = [each.nodeid.partition("::")[2] for each in reports if each.failed]
    return f"{summary}; FAILED {', '.join(failed)}" if failed else summary
