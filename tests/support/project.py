"""A clone of the project, driven through the real Pulumi CLI inside the sandbox."""

import json
import os
import shutil
import subprocess
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil
import pytest
import requests
import yaml

from sandbox.cache import ROOT
from sandbox.cluster import API_SERVER, STORAGE
from sandbox.cluster.control_plane import CERTIFICATE, TOKEN
from tuneup_trainer.storage import open_store

needs_sandbox = pytest.mark.skipif(
    "TUNEUP_SANDBOX" not in os.environ, reason="runs in the sandbox: use ./dev test"
)
_SELECTORS = {"-l": "labelSelector", "--field-selector": "fieldSelector"}
_GROUPS = {
    "jobs": "apis/batch/v1",
    "jobsets": "apis/jobset.x-k8s.io/v1alpha2",
    "tfjobs": "apis/kubeflow.org/v1",
    "workloads": "apis/kueue.x-k8s.io/v1beta2",
}


def kubectl(*arguments, stdin=None):
    done = subprocess.run(["kubectl", *arguments], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def items(kinds, namespace, *selectors):
    """What `kubectl get` would list."""
    query = {_SELECTORS[flag]: value for flag, value in (each.split("=", 1) for each in selectors)}
    found = []
    for kind in kinds.split(","):
        answer = _get(f"{_GROUPS.get(kind, 'api/v1')}/namespaces/{namespace}/{kind}", query)
        assert answer.ok, answer.text
        found += answer.json()["items"]
    return found


def _get(path, query=None):
    """Ask the API server directly. Starting kubectl twice a second would take much of a core."""
    server, folder = _api_server()
    return server.get(
        f"https://{API_SERVER}/{path}", params=query, verify=f"{folder}/{CERTIFICATE}", timeout=120
    )


@cache
def _api_server():
    server, folder = requests.Session(), Path(os.environ["TUNEUP_SANDBOX"])
    server.headers["Authorization"] = f"Bearer {(folder / TOKEN).read_text()}"
    return server, folder


def store(address):
    return open_store(address, emulator=STORAGE)


def eventually(look, seconds=300):
    """The first true value of `look()`. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
    return found


@dataclass
class Operation:
    status: int
    events: list
    raw: str

    @property
    def steps(self):
        """(operation, type, name) of each step that changes something, in order."""
        steps = [e["resourcePreEvent"]["metadata"] for e in self.events if "resourcePreEvent" in e]
        return [
            (step["op"], step["type"].rpartition(":")[2], step["urn"].split("::", 3)[3])
            for step in steps
            if step["op"] not in ("same", "refresh", "read")
        ]

    @property
    def changes(self):
        return {(operation, kind) for operation, kind, _ in self.steps}

    @property
    def messages(self):
        """What a user is shown. The event stream also has Pulumi's hidden debug log."""
        found = [e["diagnosticEvent"] for e in self.events if "diagnosticEvent" in e]
        shown = [each["message"] for each in found if each["severity"] != "debug"]
        return "\n".join([*shown, *(s for s in self.raw.splitlines() if not s.startswith("{"))])


_WRITE_ONCE = {"PULUMI_EXPERIMENTAL": "true", "PULUMI_SKIP_CHECKPOINTS": "true"}


class Project:
    def __init__(self, folder, *, registry, stack=None, cloud=None):
        self.folder, self.registry = folder, registry
        self.stack = stack or f"t{uuid.uuid4().hex[:8]}"
        self.stack_file = folder / f"stacks/Pulumi.{self.stack}.yaml"
        self.cloud = cloud or folder / "cloud"
        self.namespace = f"tuneup-{self.stack}"
        self.environment = {}
        shutil.copytree(ROOT / "trainer", folder / "trainer")
        for name in ["Pulumi.yaml", "__main__.py"]:
            shutil.copy(ROOT / name, folder)
        (folder / ".venv").symlink_to(ROOT / ".venv")
        (folder / "stacks").mkdir()
        if cloud is None:
            self.cloud.mkdir()
            self.create_stack()

    def create_stack(self):
        self.cli("stack", "init", self.stack)

    def clone(self, folder):
        """The same stack on another machine: other paths and file times, and no builder."""
        other = Project(folder, registry=self.registry, stack=self.stack, cloud=self.cloud)
        for path in [self.stack_file, *self.folder.glob("*.jsonl")]:
            shutil.copy(path, folder / path.relative_to(self.folder))
        shutil.copytree(
            self.folder / "trainer",
            folder / "trainer",
            copy_function=shutil.copy,
            dirs_exist_ok=True,
        )
        (folder / "bin").mkdir()
        for builder in ["docker", "podman", "buildah"]:
            (folder / "bin" / builder).symlink_to(shutil.which("false"))
        return other

    def configure(self, config):
        """Replace the settings, but for the token, which only `pulumi config` can write."""
        document = yaml.safe_load(self.stack_file.read_text())
        token = {k: v for k, v in document.get("config", {}).items() if k == "tuneup:hf_token"}
        self.stack_file.write_text(yaml.safe_dump(document | {"config": token | config}))

    def set_token(self, token):
        self.cli("config", "set", "--secret", "tuneup:hf_token", token)

    def edit_trainer(self):
        with (self.folder / "trainer/tuneup_trainer/__init__.py").open("a") as file:
            file.write(f"# {uuid.uuid4()}\n")

    def preview(self, *options, fails=False):
        return self._operate("preview", *options, fails=fails)

    def up(self, *options, fails=False):
        return self._operate("up", "--yes", "--skip-preview", *options, fails=fails)

    def start_up(self):
        """`pulumi up`, started and not waited for."""
        return subprocess.Popen(
            ["pulumi", "up", "--yes", "--skip-preview", "--stack", self.stack, "--non-interactive"],
            cwd=self.folder,
            env=self.variables(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def destroy(self, *options, fails=False):
        return self._operate("destroy", "--yes", "--skip-preview", *options, fails=fails)

    def preview_destroy(self, fails=False):
        return self._operate("destroy", "--preview-only", fails=fails)

    def outputs(self):
        root = next((each for each in self.state() if each["type"] == "pulumi:pulumi:Stack"), {})
        return root.get("outputs", {})

    def state(self):
        """The resources that `pulumi stack export` would list."""
        backend = self.variables()["PULUMI_BACKEND_URL"].removeprefix("file://")
        file = Path(backend, f".pulumi/stacks/tuneup/{self.stack}.json")
        saved = json.loads(file.read_text())["checkpoint"]
        latest = saved.get("latest") or saved.get("Latest") or {}  # an import writes the capital
        return latest.get("resources") or []

    def google_resources(self, kind=""):
        recorded = [json.loads(path.read_text()) for path in sorted(self.cloud.iterdir())]
        return [
            each["inputs"] if kind else each for each in recorded if each["type"].endswith(kind)
        ]

    def jobs(self, kind="jobs"):
        """The stack's workloads of one kind, by the name of their run."""
        found = items(kind, self.namespace, "-l=tuneup/run,!jobset.sigs.k8s.io/jobset-name")
        return {job["metadata"]["labels"]["tuneup/run"]: job for job in found}

    def cli(self, *arguments):
        done = self._pulumi(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def tuneup(self, *arguments):
        done = self._run("tuneup", *arguments, "--stack", self.stack)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start(self, *arguments):
        """`tuneup`, started and not waited for."""
        return subprocess.Popen(
            ["tuneup", *arguments, "--stack", self.stack],
            cwd=self.folder,
            env=self.variables(),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def status(self, *options):
        """The exit code of `tuneup status`, and the runs that it lists, by name."""
        code, printed, errors = ended(self.start("status", "--json", *options))
        assert printed, errors
        return code, json.loads(printed)["runs"]

    def _operate(self, *arguments, fails):
        # Nothing kills this operation, so the state need not be written at each step. The program
        # would then miss what a refresh found, as it reads the state too.
        variables = {} if arguments[0] == "preview" or "--refresh" in arguments else _WRITE_ONCE
        done = self._pulumi(*arguments, "--json", **variables)
        events = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        operation = Operation(done.returncode, events, done.stdout + done.stderr)
        assert (done.returncode != 0) == fails, operation.messages
        return operation

    def variables(self):
        settings = {
            "PATH": f"{self.folder}/bin:{ROOT}/tests/stand_ins:{os.environ['PATH']}",
            "PYTHONPATH": str(self.folder / "trainer"),
            "PULUMI_ENABLE_STREAMING_JSON_PREVIEW": "true",
            "STORAGE_EMULATOR_HOST": STORAGE,
            "STAND_IN_CLOUD": str(self.cloud),
            "STAND_IN_REGISTRY": self.registry,
        }
        return os.environ | settings | self.environment

    def _pulumi(self, *arguments, **variables):
        selected = [] if arguments[:2] == ("stack", "init") else ["--stack", self.stack]
        options = [*selected, "--non-interactive", "--color=never"]
        return self._run("pulumi", *arguments, *options, **variables)

    def _run(self, *command, **variables):
        return subprocess.run(
            command,
            cwd=self.folder,
            env=self.variables() | variables,
            capture_output=True,
            text=True,
            timeout=1200,
        )


def ended(process, seconds=900):
    """Wait for a process. Returns its exit code, standard output and standard error."""
    try:
        printed = process.communicate(timeout=seconds)
    finally:
        process.kill()
    return process.returncode, *printed


def kill_with_its_children(process):
    for each in [parent := psutil.Process(process.pid), *parent.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()


def evict(pod):
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    address = f"/api/v1/namespaces/{namespace}/pods/{name}/eviction"
    kubectl("create", "--raw", address, "-f", "-", stdin=json.dumps(eviction))


def log_of(pod):
    """The log of a pod's first container, which is empty until that has started."""
    path = "api/v1/namespaces/{namespace}/pods/{name}/log".format_map(pod["metadata"])
    answer = _get(path, {"container": pod["spec"]["containers"][0]["name"]})
    return answer.content.decode() if answer.ok else ""


def conditions(workload):
    listed = workload.get("status", {}).get("conditions", [])
    return {each["type"] for each in listed if each["status"] == "True"}


def uid(job):
    return job["metadata"]["uid"]


def image_of(job):
    return job["spec"]["template"]["spec"]["containers"][0]["image"]
