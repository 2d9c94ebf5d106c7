"""Merge a user's pod template over ours, in the manner of `kubectl patch`."""

from typing import Any

MERGE_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "volumeMounts": "mountPath",
    "imagePullSecrets": "name",
}
# These lists grow. A patch would replace them, and lose what the run needs.
_APPENDED = {"tolerations"}
# An entry of these has exactly one source, so a new one takes the place of the old.
_REPLACED_WHOLE = {"env", "volumes"}


def merge(ours: Any, theirs: Any, field: str = "") -> Any:
    """Sections merge, null removes a key, named entries merge by name, and the rest is replaced."""
    if isinstance(theirs, dict):
        base = ours if isinstance(ours, dict) else {}
        merged = base | {key: merge(base.get(key), value, key) for key, value in theirs.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if not (isinstance(ours, list) and isinstance(theirs, list)):
        return theirs
    if field in _APPENDED:
        return ours + [entry for entry in theirs if entry not in ours]
    if field not in MERGE_KEYS:
        return theirs
    entries = {entry[MERGE_KEYS[field]]: entry for entry in ours}
    for entry in theirs:
        name = entry[MERGE_KEYS[field]]
        entries[name] = merge(None if field in _REPLACED_WHOLE else entries.get(name), entry)
    return list(entries.values())
