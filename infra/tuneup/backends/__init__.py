"""Turn a workload into a manifest, and follow what became of it.

Each backend owns its limits, its manifest and its status. Other code looks it up here.
"""

from tuneup.backends.base import Backend
from tuneup.backends.job import Job
from tuneup.backends.jobset import JobSet
from tuneup.backends.tfjob import TFJob
from tuneup.backends.vertex.backend import Vertex
from tuneup.config.compute import BackendName

BACKENDS: dict[BackendName, Backend] = {
    "job": Job(),
    "jobset": JobSet(),
    "tfjob": TFJob(),
    "vertex": Vertex(),
}
