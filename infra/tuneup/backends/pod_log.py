"""What a workload's pods print."""

import math
import time
from contextlib import suppress
from datetime import datetime

from tuneup.backends.base import Line, Log, Manifest, Site
from tuneup.clients import NoAnswer
from tuneup.clients.kubernetes import NamespaceClient
from tuneup_trainer.spec.log_files import LogEntry

_OVERLAP_SECONDS = 30


class PodLog(Log):
    """From the pods that exist, and from `archive` for those that have gone."""

    def __init__(self, site: Site, selector: str, container: str, archive: Log | None) -> None:
        self._namespace, self._archive = NamespaceClient(site), archive
        self._selector, self._container = selector, container
        self._last_read: dict[str, tuple[float, set[str]]] = {}

    def fresh(self) -> list[Line]:
        pods = self._namespace.pods(self._selector)
        lines = []
        read = {}
        for pod in (each["metadata"] for each in pods):
            now = time.monotonic()
            then, seen = self._last_read.get(pod["uid"], (None, set()))
            seconds = None if then is None else math.ceil(now - then) + _OVERLAP_SECONDS
            texts = self._namespace.container_log(pod["name"], self._container, seconds).split("\n")
            lines += [_line(pod["name"], text) for text in texts if text not in seen]
            read[pod["uid"]] = now, set(texts)
        archived = self._archived(pods)
        self._last_read = read
        return sorted([*archived, *filter(None, lines)], key=lambda line: line.time)

    def _archived(self, pods: list[Manifest]) -> list[Line]:
        archive, self._archive = self._archive, None  # Later pods are seen while they exist.
        if archive is None:
            if not (pods or self._last_read or self.caveat):
                self.caveat = "It has no pod, and a pod's log goes with the pod."
            return []
        # A TFJob gives a pod the name of the one that it replaces.
        born = {x["name"]: x["creationTimestamp"] for x in (pod["metadata"] for pod in pods)}
        try:
            return [
                line
                for line in archive.fresh()
                if line.source not in born or line.time < datetime.fromisoformat(born[line.source])
            ]
        except NoAnswer as error:
            self.caveat = f"Pods that have gone are left out. {error}"
            return []


def _line(pod: str, stamped: str) -> Line | None:
    stamp, _, text = stamped.partition(" ")
    try:
        when = datetime.fromisoformat(stamp)
    except ValueError:  # The end of the text, or the kubelet's apology for a log that it lost.
        return None
    if text.startswith('{"severity": '):  # Our own programs' lines are meant for Cloud Logging.
        with suppress(ValueError):
            entry = LogEntry.model_validate_json(text)
            return Line(when, pod, entry.message, entry.severity)
    return Line(when, pod, text)
