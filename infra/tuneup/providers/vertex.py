"""A Vertex AI custom job."""

from dataclasses import asdict
from typing import Any

import pulumi
from pulumi import ResourceOptions, dynamic

from tuneup.backends.vertex.api import VertexAccess
from tuneup.backends.vertex.jobs import REQUEST_LABEL, CustomJobs
from tuneup.clients import Json
from tuneup.providers.base import Properties, Provider, found


def _with_integers(value: Any) -> Any:
    """Restore whole numbers, which Pulumi hands over as floats."""
    if isinstance(value, dict):
        return {key: _with_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _identity(props: Properties) -> Properties:
    """The inputs whose change replaces the job."""
    # In a preview any level may be Pulumi's mark for an unknown, which differs from all else.
    fingerprint = props["request"]
    for key in ("labels", REQUEST_LABEL):
        fingerprint = fingerprint.get(key) if isinstance(fingerprint, dict) else fingerprint
    return {"project": props["project"], "region": props["region"], "request": fingerprint}


class VertexJobProvider(Provider):
    compared = ("endpoint",)

    def create(self, props: Properties) -> dynamic.CreateResult:
        name = CustomJobs.at(props).submit(_with_integers(props["request"])).name
        return dynamic.CreateResult(name, props | {"job_name": name})

    def diff(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.DiffResult:
        old, new = _identity(_olds), _identity(_news)
        if changed := [key for key in old if old[key] != new[key]]:
            return dynamic.DiffResult(changes=True, replaces=changed, delete_before_replace=True)
        return super().diff(_id, _olds, _news)

    def update(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.UpdateResult:
        """The API has no update, so state keeps the request that the job was started with."""
        return dynamic.UpdateResult(_olds | {"endpoint": _news.get("endpoint")})

    def read(self, id_: str, props: Properties) -> dynamic.ReadResult:
        return found(id_, props, exists=CustomJobs.at(props).get(id_) is not None)

    def delete(self, _id: str, _props: Properties) -> None:
        CustomJobs.at(_props).remove(_id)


class VertexJob(dynamic.Resource, module="tuneup", name="VertexJob"):
    """Replaced only when the request's fingerprint label, the project or the region changes."""

    job_name: pulumi.Output[str]

    def __init__(
        self, name: str, access: VertexAccess, request: Json, opts: ResourceOptions | None = None
    ) -> None:
        inputs = asdict(access) | {"request": request, "job_name": None}
        # Under `up --replace`, creating first would adopt the very job that is about to be deleted.
        opts = ResourceOptions.merge(opts, ResourceOptions(delete_before_replace=True))
        super().__init__(VertexJobProvider(), name, inputs, opts)
