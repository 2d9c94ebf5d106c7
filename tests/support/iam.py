"""A stand-in for IAM's decision on Cloud Storage, from Google's published roles and rules."""

import json
import re
from collections import Counter
from functools import cache
from urllib.parse import parse_qs

import celpy

GET, LIST, CREATE, DELETE, UPDATE = (
    f"storage.objects.{verb}" for verb in ("get", "list", "create", "delete", "update")
)
GET_BUCKET = "storage.buckets.get"
# Only their permissions on objects and buckets. A role that is not here is an error.
ROLES = {
    "roles/storage.objectViewer": {GET, LIST},
    "roles/storage.objectCreator": {CREATE},
    "roles/storage.objectUser": {GET, LIST, CREATE, DELETE, UPDATE},
    "roles/storage.legacyBucketReader": {LIST, GET_BUCKET},
}
_CHECKED_ON_THE_BUCKET = {LIST, GET_BUCKET}
_WORDS = {"resource", "name", "startsWith", "endsWith", "extract"}
_ROUTE = re.compile(r"(/upload|/download)?/storage/v1/b/([^/]+)(/o)?(?:/(.+))?", re.DOTALL)
_ON_AN_OBJECT = {"GET": GET, "DELETE": DELETE, "PATCH": UPDATE}


def allows(grants, permission, bucket, object=None):
    """A listing is checked on the bucket, whatever prefix it asks for."""
    conditions = Counter((each.bucket, each.role) for each in set(grants) if each.condition)
    assert max(conditions.values(), default=0) <= 20, "IAM's limit for one member and role"
    name = f"projects/_/buckets/{bucket}"
    if permission not in _CHECKED_ON_THE_BUCKET:
        name += f"/objects/{object}"
    return any(
        permission in ROLES[grant.role]
        and grant.bucket == bucket
        and (grant.condition is None or _holds(grant.condition, name))
        for grant in grants
    )


def needs(request):
    """The (permission, bucket, object) triples that a request recorded by a `Gateway` takes."""
    path, _, query = request.path.partition("?")
    options, route = parse_qs(query), _ROUTE.fullmatch(path)
    match (request.method, *route.groups()) if route else None:
        case "GET", None, bucket, None, None:
            return {(GET_BUCKET, bucket, None)}
        case "GET", None, bucket, "/o", None:
            return {(LIST, bucket, None)}
        case "POST", "/upload", bucket, "/o", None:
            name = json.loads(re.search(rb'"name": ("(?:[^"\\]|\\.)*")', request.body)[1])
            may_overwrite = options.get("ifGenerationMatch") != ["0"]
            return {(each, bucket, name) for each in [CREATE] + [DELETE] * may_overwrite}
        case "POST", None, bucket, "/o", str(name) if name.endswith("/compose"):
            sources = re.findall(rb'"name": "([^"]*)"', request.body)
            written = {(each, bucket, name.removesuffix("/compose")) for each in (CREATE, DELETE)}
            return written | {(GET, bucket, source.decode()) for source in sources}
        case "PUT", "/upload", *_ if "upload_id" in options:
            return set()  # The request that began the upload was checked.
        case method, None | "/download", bucket, "/o", str(name) if method in _ON_AN_OBJECT:
            return {(_ON_AN_OBJECT[method], bucket, name)}
    raise ValueError(f"The permissions for {request.method} {request.path} are not known.")


def enforcing(grants, exists):
    """A rule for a `Gateway`. `exists(bucket, name)` asks the server behind it.

    Google does not document whether a missing object is 404 or 403 to one who may not list its
    bucket. Users report 403, which is also the harsher answer.
    """

    def rule(request):
        for permission, bucket, name in needs(request):
            if not allows(grants, permission, bucket, name):
                return 403
            if permission == GET and not (allows(grants, LIST, bucket) or exists(bucket, name)):
                return 403
        return None

    return rule


@cache
def _program(condition):
    """IAM takes only a part of CEL, and at most 12 logical operators."""
    code = re.sub(r"""("|')(\\.|(?!\1)[^\\])*\1""", "", condition)
    assert len(re.findall(r"&&|\|\||!(?!=)", code)) <= 12, condition
    assert set(re.findall(r"\w+", code)) <= _WORDS, condition
    environment = celpy.Environment()
    return environment.program(environment.compile(condition), functions={"extract": extract})


def extract(value, template):
    """The text between the first prefix and the next suffix, or "" if either is missing."""
    prefix, suffix = re.fullmatch(r"([^{}]*)\{\w+\}([^{}]*)", template).groups()
    found = re.search(f"{re.escape(prefix)}(.*?){re.escape(suffix) or '$'}", value, re.DOTALL)
    return celpy.celtypes.StringType(found[1] if found else "")


def _holds(condition, name):
    verdict = _program(condition).evaluate({"resource": celpy.json_to_cel({"name": name})})
    if not isinstance(verdict, bool | celpy.celtypes.BoolType):
        raise TypeError(f"{condition} gives {verdict!r}, not true or false.")
    return bool(verdict)
