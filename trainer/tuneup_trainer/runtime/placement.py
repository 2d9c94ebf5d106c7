"""How many nodes and processes a run has, and which node this is."""

import os
from dataclasses import dataclass

from pydantic import BaseModel, StrictInt, ValidationError

from tuneup_trainer.runtime.machine import number_from_environment
from tuneup_trainer.spec import BadInput

_OWN_VARIABLES = ("TUNEUP_NODES", "TUNEUP_NODE_RANK", "TUNEUP_COORDINATOR")
# Vertex AI's names for the roles, and TensorFlow's, in the order of their ranks.
_LEADERS = ("workerpool0", "chief", "master")
_WORKERS = ("workerpool1", "worker")
_EXAMPLE = '{"cluster": {"worker": ["HOST:PORT"]}, "task": {"type": "worker", "index": 0}}'


@dataclass(frozen=True)
class NodePlacement:
    processes: int
    """How many processes run on this node."""
    nodes: int = 1
    node_rank: int = 0
    coordinator: tuple[str, int] = ("", 0)
    """Node 0's host and port."""

    @classmethod
    def from_environment(cls, device: str) -> "NodePlacement":
        source, nodes, rank, coordinator = "TUNEUP_COORDINATOR", 1, 0, ""
        settled = _given("TUNEUP_NODES") == "1" or all(map(_given, _OWN_VARIABLES))
        if described := not settled and next(filter(_given, ["CLUSTER_SPEC", "TF_CONFIG"]), None):
            source, (nodes, rank, coordinator) = described, _read_cluster(described)
        nodes = number_from_environment("TUNEUP_NODES", nodes)
        rank = number_from_environment("TUNEUP_NODE_RANK", rank, least=0)
        if given := _given("TUNEUP_COORDINATOR"):
            source, coordinator = "TUNEUP_COORDINATOR", given
        address = _host_and_port(source, coordinator) if nodes > 1 else ("", 0)
        if nodes > 1 and not described and not _given("TUNEUP_NODE_RANK"):
            remedy = "give each node its own number, from 0"
            raise BadInput.of("TUNEUP_NODE_RANK", None, "is missing", remedy)
        if rank >= nodes:
            remedy = "count nodes from 0, and set TUNEUP_NODES"
            raise BadInput.of("TUNEUP_NODE_RANK", rank, "is too high", remedy)

        processes = number_from_environment("TUNEUP_PROCESSES", 0)
        if not processes and device != "cpu":
            import torch

            processes = torch.cuda.device_count()
        return cls(processes or 1, nodes, rank, address)


class _Task(BaseModel):
    type: str = _LEADERS[0]
    index: StrictInt = 0


class _Cluster(BaseModel):
    cluster: dict[str, list[str] | dict[int, str] | None] = {}
    task: _Task | None = None


def _given(name: str) -> str:
    return os.environ.get(name, "").strip()


def _read_cluster(name: str) -> tuple[int, int, str]:
    """The number of nodes, this one's rank, and the address of node 0."""
    try:
        described = _Cluster.model_validate_json(_given(name))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, [name, *first["loc"]]))
        remedy = f"write it as {_EXAMPLE}"
        raise BadInput.of(key, None, f"cannot be read ({first['msg']})", remedy) from None
    task = described.task
    roles = {role: hosts for role, hosts in described.cluster.items() if isinstance(hosts, list)}
    if task and task.type not in (*_LEADERS, *_WORKERS):
        problem = "has no part in this trainer, which needs no parameter server or evaluator"
        remedy = "remove that role, or give it a command of its own"
        raise BadInput.of(f"{name}.task.type", task.type, problem, remedy)
    if task and isinstance(described.cluster.get(task.type), dict):
        # A TFJob with `enableDynamicWorker` tells each worker only of itself.
        if not (_given("TUNEUP_NODES") and _given("TUNEUP_COORDINATOR")):
            remedy = "set TUNEUP_NODES and TUNEUP_COORDINATOR, or turn enableDynamicWorker off"
            raise BadInput.of(f"{name}.cluster", None, "names no other worker", remedy)
        return 0, task.index, ""
    if not roles and (task is None or task.type in _LEADERS):
        return 1, 0, ""
    if task is None:
        raise BadInput.of(f"{name}.task", None, "is missing", f"write it as {_EXAMPLE}")
    if sum(len(roles.get(role, [])) for role in _LEADERS) > 1:
        remedy = "keep one chief, master or primary replica, and make the others workers"
        raise BadInput.of(f"{name}.cluster", None, "has several leaders", remedy)
    nodes = [(role, i) for role in (*_LEADERS, *_WORKERS) for i in range(len(roles.get(role, [])))]
    if (task.type, task.index) not in nodes:
        remedy = "name a role of the cluster, and count its replicas from 0"
        raise BadInput.of(f"{name}.task", task.model_dump(), "is not in the cluster", remedy)
    return len(nodes), nodes.index((task.type, task.index)), roles[nodes[0][0]][0]


def _host_and_port(source: str, address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    try:
        usable = host.encode("idna") and "/" not in host and 0 < int(port) < 2**16
    except ValueError:
        usable = False
    if not usable:
        remedy = "give node 0's HOST:PORT on every node"
        raise BadInput.of(source, address, "is not a host and a port", remedy)
    return host.strip("[]"), int(port)
