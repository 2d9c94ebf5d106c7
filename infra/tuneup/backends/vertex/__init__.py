"""Vertex AI custom jobs over REST, because pulumi-gcp has no resource for them."""

from tuneup.backends.vertex.api import VertexAccess
from tuneup.backends.vertex.errors import VertexError
from tuneup.backends.vertex.jobs import REQUEST_LABEL, RUN_LABEL, CustomJob, CustomJobs

__all__ = [
    "REQUEST_LABEL",
    "RUN_LABEL",
    "CustomJob",
    "CustomJobs",
    "VertexAccess",
    "VertexError",
]
