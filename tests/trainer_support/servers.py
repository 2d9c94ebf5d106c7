"""Real local servers, each for as long as a `with` block lasts."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import requests

from tests.trainer_support.processes import free_port, wait_until


@contextmanager
def _serving(command, port, **options):
    def listening():
        assert server.poll() is None, f"{command[0]} ended at once"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, start_new_session=True, **quiet, **options) as server:
        try:
            wait_until(listening)
            yield f"127.0.0.1:{port}"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)  # Its own group, with its workers.


def fake_gcs_server():
    """The stand-in for Cloud Storage. It honours preconditions, and checks no permissions."""
    port = free_port()
    options = f"-scheme http -host 127.0.0.1 -port {port} -backend memory -log-level error"
    return _serving(["fake-gcs-server", *options.split()], port)


def create_bucket(server, name):
    requests.post(f"http://{server}/storage/v1/b", json={"name": name}).raise_for_status()


def mlflow_server(folder):
    port = free_port()
    options = f"--host 127.0.0.1 --port {port} --workers 1 --backend-store-uri sqlite:///mlflow.db"
    environment = os.environ | {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = [sys.executable, "-m", "mlflow", "server", *options.split()]
    return _serving(command, port, cwd=folder, env=environment)
