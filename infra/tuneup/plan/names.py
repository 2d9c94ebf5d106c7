"""Every derived name. These are stored in state and in buckets, so they must never change."""

import hashlib
import re
from dataclasses import dataclass

from tuneup.config.stack import Stack


def short_hash(*parts: str, length: int = 6) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:length]


def fit(text: str, limit: int) -> str:
    """`text` as a name that every service takes. If that loses anything, a hash keeps it unique."""
    name = re.sub(r"[^a-z0-9]+", "-", text.lower()).replace("goog", "gg").strip("-")
    if name == text and name[0].isalpha() and len(name) <= limit:
        return name
    name = name if name[:1].isalpha() else f"t{name}"
    return f"{name[: limit - 7].rstrip('-')}-{short_hash(text)}"


@dataclass(frozen=True)
class Names:
    stack: str
    """Tells this stack's resources from another's in the same project, cluster or bucket."""
    namespace: str
    shares_namespace: bool
    data_bucket: str
    results_bucket: str
    repository: str

    @classmethod
    def of(cls, stack: Stack) -> "Names":
        config = stack.config
        own = config.name or fit(f"{stack.project}-{stack.name}", 30)
        buckets = f"{stack.google.project}-{own}" if stack.on_gke else own
        return cls(
            stack=own,
            namespace=config.namespace.name or own,
            shares_namespace=config.namespace.name is not None,
            data_bucket=config.storage.data.name or fit(f"{buckets}-data", 63),
            results_bucket=config.storage.results.name or fit(f"{buckets}-results", 63),
            repository=config.registry.name or own,
        )

    def in_namespace(self, name: str) -> str:
        return f"{name}-{short_hash(self.stack, length=4)}" if self.shares_namespace else name

    def google_account(self, run: str) -> str:
        return f"{f'{self.stack}-{run}'[:23].rstrip('-')}-{short_hash(self.stack, run)}"

    @property
    def token_secret(self) -> str:
        return self.in_namespace("hf-token")

    @property
    def results(self) -> str:
        return f"gs://{self.results_bucket}/{self.stack}"

    @property
    def uploads(self) -> str:
        return f"gs://{self.data_bucket}/{self.stack}/uploads"
