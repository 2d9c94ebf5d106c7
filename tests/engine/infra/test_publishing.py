"""Publishing against the real registry. The builders here are stand-ins that log their calls."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox.cache import ROOT
from tests.support.images import push_stand_in, push_stand_in_dependencies
from tests.support.project import needs_sandbox
from tuneup.image import source
from tuneup.image.errors import ImageError
from tuneup.image.publish import publish, resolve
from tuneup.image.registry import DOCKER_MANIFEST, Repository, split_name

pytestmark = needs_sandbox

BUILDER = """#!{python}
import json, sys
sys.path.insert(0, {root!r})
if sys.argv[1] == "info":
    sys.exit({status})
print(json.dumps([{name!r}, *sys.argv[1:]]), file=open({log!r}, "a"))
if sys.argv[1] == "push":
    from tests.support.images import push_stand_in
    push_stand_in(*sys.argv[-1].rsplit(":", 1))
"""


@pytest.fixture
def builders(tmp_path, monkeypatch):
    log = tmp_path / "calls"
    log.touch()
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(**working):
        for name, works in working.items():
            values = {"python": sys.executable, "root": str(ROOT), "log": str(log)}
            (tmp_path / name).write_text(BUILDER.format(name=name, status=int(not works), **values))
            os.chmod(tmp_path / name, 0o755)  # noqa: PTH101
        return lambda: [json.loads(line) for line in log.read_text().splitlines()]

    return install


@pytest.mark.parametrize(
    ("present", "chosen", "push_options"),
    [
        ({"docker": True, "buildah": True}, "docker", []),
        ({"docker": False, "podman": True}, "podman", ["--tls-verify=false"]),
        ({"buildah": True}, "buildah", ["--tls-verify=false"]),
    ],
)
def test_the_first_working_builder_builds_once(registry, builders, present, chosen, push_options):
    calls, name = builders(**present), f"{registry}/trainer"
    first = publish(name, "cuda", "my/base:1", "auto", source.code_layer())
    assert publish(name, "cuda", "my/base:1", "auto", source.code_layer()) == first
    image = f"{name}:{source.dependency_tag('cuda', 'my/base:1')}"
    options = ["--platform", "linux/amd64", "--tag", image, "--build-arg", "BASE=my/base:1"]
    assert calls() == [
        [chosen, "build", *options, str(source.build_context("cuda"))],
        [chosen, "push", *push_options, image],
    ]


def test_without_a_builder_the_error_gives_the_remedy(registry, builders):
    builders(docker=False)
    with pytest.raises(ImageError, match=r"`docker info` fails.*tuneup:image.prebuilt"):
        publish(f"{registry}/trainer", "cpu", None, "auto", source.code_layer())


def test_code_is_appended_without_downloading_the_layers_under_it(registry, monkeypatch):
    push_stand_in_dependencies(registry)
    repository = Repository(f"{registry}/trainer")
    under = repository.manifest(source.dependency_tag("cpu", None)).content["layers"]
    calls, call = [], Repository._call
    monkeypatch.setattr(Repository, "_call", lambda *a, **k: calls.append(a[2]) or call(*a, **k))

    code = source.code_layer()
    manifest = repository.manifest(
        split_name(publish(repository.name, "cpu", None, "auto", code))[1]
    )
    assert not [path for path in calls if under[0]["digest"] in path]
    assert manifest.content["layers"][:-1] == under
    configuration = repository.configuration(manifest)
    assert configuration["rootfs"]["diff_ids"][-1] == code.diff_id
    assert configuration["config"]["Entrypoint"] == ["python", "-m", "tuneup_trainer"]
    assert "PATH=/usr/local/bin" in configuration["config"]["Env"]
    tags = repository._call("GET", "tags/list").json()["tags"]
    assert manifest.digest in {repository.manifest(tag).digest for tag in tags}


def test_variants_published_at_once_upload_the_code_that_they_share_once(registry, monkeypatch):
    push_stand_in_dependencies(registry)
    name, code, uploaded, call = f"{registry}/trainer", source.code_layer(), [], Repository._call

    def slow_to_upload(*arguments, params=None, **options):
        if params:
            uploaded.append(params["digest"])
            time.sleep(0.1)
        return call(*arguments, params=params, **options)

    monkeypatch.setattr(Repository, "_call", slow_to_upload)
    with ThreadPoolExecutor() as pool:
        images = set(pool.map(lambda x: publish(name, x, None, "auto", code), ["cuda", "cuda12"]))
    assert len(images) == 2
    assert uploaded.count(source.digest_of(code.compressed)) == 1


def test_a_refusal_has_the_registrys_own_words(registry):
    with pytest.raises(ImageError, match=r"400 Bad Request \(manifest invalid\)\. Try again"):
        Repository(f"{registry}/trainer").put_manifest("latest", b"[]", DOCKER_MANIFEST)


def test_dockers_own_format_keeps_its_layer_type(registry):
    name = f"{registry}/trainer"
    push_stand_in(name, source.dependency_tag("cpu", None), media_type=DOCKER_MANIFEST)
    _, digest = split_name(publish(name, "cpu", None, "auto", source.code_layer()))
    layer = Repository(name).manifest(digest).content["layers"][-1]
    assert layer["mediaType"] == "application/vnd.docker.image.rootfs.diff.tar.gzip"


def test_an_index_resolves_to_its_amd64_image_and_another_platform_is_refused(registry):
    name, index_type = f"{registry}/theirs", "application/vnd.oci.image.index.v1+json"
    digests = {cpu: push_stand_in(name, cpu, architecture=cpu) for cpu in ["arm64", "amd64"]}
    entries = [
        {
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "digest": digest,
            "size": 1,
            "platform": {"os": "linux", "architecture": cpu},
        }
        for cpu, digest in digests.items()
    ]
    index = {"schemaVersion": 2, "mediaType": index_type, "manifests": entries}
    Repository(name).put_manifest("latest", json.dumps(index).encode(), index_type)
    assert resolve(name) == f"{name}@{digests['amd64']}"
    with pytest.raises(ImageError, match="not for linux/amd64"):
        resolve(f"{name}:arm64")
    with pytest.raises(ImageError, match="has no image sha256:000"):
        resolve(f"{name}@sha256:{'0' * 64}")
