"""Variants, forced rebuilds and Docker Hub's names. Builders and registries are stand-ins."""

import base64
import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import get_args

import pulumi
import pytest

from tests.support.stacks import settings
from tuneup.config.stack import ImageSettings
from tuneup.image import publish, registry, source
from tuneup.image.credentials import login_for
from tuneup.providers import image
from tuneup_trainer.runtime.machine import image_variant
from tuneup_trainer.spec import BadInput, Variant


def pins(variant):
    text = (source.build_context(variant) / "requirements.txt").read_text()
    return dict(re.findall(r"^([\w.-]+)==(\S+)", text, re.MULTILINE))


def test_every_variant_has_its_own_dependencies_and_is_known_to_the_trainer(monkeypatch):
    variants = get_args(Variant)
    assert {file.parent.name for file in source.TRAINER.glob("image/*/Dockerfile")} == {*variants}
    assert len({source.dependency_tag(each, None)[-16:] for each in variants}) == len(variants)
    for variant in variants:
        monkeypatch.setenv("TUNEUP_IMAGE_VARIANT", variant)
        assert image_variant() == variant


def test_the_v100s_image_pins_the_builds_that_hold_its_kernels():
    """Before changing one, look for sm_70 in the new wheel, as `cuobjdump --list-elf` shows."""
    older = pins("cuda12")
    assert (older["torch"], older["bitsandbytes"]) == ("2.10.0", "0.50.2")
    assert older["nvidia-cuda-runtime-cu12"].startswith("12.8.")
    assert [name for name in older if name.endswith("cu13")] == []


def test_the_v100s_image_differs_only_in_pytorch_and_cuda():
    older, newer = pins("cuda12"), pins("cuda")
    differing = {name for name, _ in older.items() ^ newer.items()}
    assert {n for n in differing if not n.startswith(("nvidia-", "cuda-"))} == {"torch", "triton"}


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """Creates an `Image` as the engine would, and gives its inputs, outputs and builds."""
    log = tmp_path / "calls"
    for name in ("docker", "podman", "buildah"):
        (tmp_path / name).write_text(f'#!/bin/sh\necho "$@" >> "{log}"\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    log.touch()

    def pushed(_, tag):
        return tag if re.search(rf"^push .*:{tag}$", log.read_text(), re.MULTILINE) else None

    declared = []
    monkeypatch.setattr(registry.Repository, "manifest", pushed)
    monkeypatch.setattr(publish, "_append", lambda _, under, *__: under)
    monkeypatch.setattr(pulumi.dynamic.Resource, "__init__", lambda *given: declared.append(given))

    def builds(builder, rebuild):
        before = len(log.read_text())
        chosen = ImageSettings(builder=builder, rebuild=rebuild)
        image.Image("cuda12", "127.0.0.1:9/trainer", chosen, None, pulumi.ResourceOptions())
        _, provider, _, inputs, _ = declared[-1]
        outputs = provider.create(inputs).outs
        calls = map(str.split, log.read_text()[before:].splitlines())
        return inputs, outputs, [call for call in calls if call[0] == "build"]

    return builds


@pytest.mark.parametrize(
    ("builder", "pull"),
    [("docker", "--pull"), ("podman", "--pull=always"), ("buildah", "--pull=always")],
)
def test_each_new_value_of_rebuild_builds_once_without_a_cache(builds, builder, pull):
    _, plain, (cached,) = builds(builder, None)
    assert not {"--no-cache", pull} & {*cached}
    assert cached[-1] == str(source.build_context("cuda12"))

    inputs, first, (afresh,) = builds(builder, "1")
    assert {"--no-cache", pull} <= {*afresh}
    assert image.ImageProvider().diff("cuda12", plain, inputs).changes
    assert not image.ImageProvider().diff("cuda12", first, inputs).changes
    assert builds(builder, "1") == (inputs, first, [])

    _, second, (_,) = builds(builder, "2")
    assert len({each["reference"] for each in (plain, first, second)}) == 3


class Hub(BaseHTTPRequestHandler):
    """Like Docker's, it wants a token even for public images, and gives one to anybody."""

    def do_GET(self):
        self.server.paths.append(self.path)
        known = self.path == "/token" or self.headers["Authorization"] == "Bearer anybody"
        self.send_response(200 if known else 401)
        self.send_header("WWW-Authenticate", f'Bearer realm="http://{self.headers["Host"]}/token"')
        self.end_headers()
        self.wfile.write(ANY_REPLY)

    def log_message(self, *arguments):
        pass


ANY_REPLY = b'{"token": "anybody", "config": {"digest": "sha256:0"}, "architecture": "amd64"}'


@pytest.fixture
def logins(tmp_path, monkeypatch):
    for name in ["DOCKER_CONFIG", "HOME", "XDG_RUNTIME_DIR", "REGISTRY_AUTH_FILE"]:
        monkeypatch.setenv(name, str(tmp_path))
    return tmp_path / "config.json"


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("docker.io/pytorch/pytorch", "pytorch/pytorch"),
        ("docker.io/python", "library/python"),
        ("index.docker.io/library/python", "library/python"),
    ],
)
def test_an_image_on_docker_hub_is_looked_up_at_its_api_and_keeps_its_name(
    monkeypatch, logins, name, path
):
    assert registry.Repository(name)._url == f"https://registry-1.docker.io/v2/{path}/"
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.paths = []
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(registry, "_DOCKER_HUB_API", f"127.0.0.1:{hub.server_port}")
        assert publish.resolve(f"{name}:3") == f"{name}@{source.digest_of(ANY_REPLY)}"
        hub.shutdown()
    assert hub.paths[0] == f"/v2/{path}/manifests/3"


@pytest.mark.parametrize("key", ["https://index.docker.io/v1/", "docker.io"])
def test_dockers_and_podmans_logins_to_docker_hub_serve_it_alone(logins, key):
    logins.write_text(json.dumps({"auths": {key: {"auth": base64.b64encode(b"me:pw").decode()}}}))
    assert (login_for("docker.io"), login_for("registry.example")) == (("me", "pw"), None)


def test_cloud_build_is_refused_for_a_registry_that_it_cannot_log_in_to(plan):
    config = settings(image={"builder": "cloud_build"}, registry={"address": "ghcr.io/acme"})
    with pytest.raises(BadInput, match=r"image\.builder.*only to Artifact Registry"):
        plan(config)
