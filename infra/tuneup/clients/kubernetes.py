"""How to reach a cluster."""

import functools
import json
import threading
from dataclasses import dataclass
from typing import Any

from tuneup.clients import NoAccess

REQUEST_SECONDS = 20
_LOGGING_IN = threading.Lock()


@dataclass(frozen=True)
class ClusterAccess:
    """A whole kubeconfig, or a context in the user's own. Neither holds a token."""

    kubeconfig: str | None = None
    context: str | None = None

    @classmethod
    def by_context(cls, context: str) -> "ClusterAccess":
        from kubernetes import config

        try:
            known = [each["name"] for each in config.list_kube_config_contexts()[0]]
        except config.ConfigException:  # such as a kubeconfig with no current context
            return cls(context=context)
        if context not in known:
            problem = "is not in your kubeconfig"
            raise NoAccess.of("tuneup:cluster.context", context, problem, f"use {', '.join(known)}")
        return cls(context=context)

    def client(self) -> Any:
        with _LOGGING_IN:
            return self._client()

    def read(self, path: str) -> Any:
        """The JSON at a path of the API, without the typed client's second of importing."""
        client = self.client()
        request = client.param_serialize("GET", path, auth_settings=["BearerToken"])
        reply = client.call_api(*request, _request_timeout=REQUEST_SECONDS)
        reply.read()
        return client.response_deserialize(reply, {"200": "object"}).data

    @functools.cache  # noqa: B019 - there are few clusters, and logging in runs a program
    def _client(self) -> Any:
        from kubernetes import config

        if self.kubeconfig:
            return config.new_client_from_config_dict(json.loads(self.kubeconfig))
        return config.new_client_from_config(context=self.context, persist_config=False)


def cluster_errors() -> tuple[type[Exception], ...]:
    from kubernetes import client, config
    from urllib3.exceptions import HTTPError

    return (client.ApiException, config.ConfigException, HTTPError, OSError)


def describe(error: Exception) -> str:
    reason = getattr(error, "reason", None) or error
    return f"The cluster did not answer: {str(reason).splitlines()[0]}"
