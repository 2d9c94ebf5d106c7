"""A storage benchmark, as work."""

import glob
from collections.abc import Iterator

from tuneup.config.run import Benchmark
from tuneup.config.stack import Stack
from tuneup.plan import grants
from tuneup.plan.kinds.base import Kind
from tuneup.plan.names import Names, short_hash
from tuneup.plan.uploads import LocalInputs
from tuneup.plan.work import Work, as_json, role_on
from tuneup.plan.workload import Role
from tuneup_trainer.spec import Fault
from tuneup_trainer.spec.benchmark import BenchmarkSettings

_SETTINGS = set(BenchmarkSettings.model_fields)
_BYTES_IN_A_ROW = 32
# Unlike a model, a measurement depends on where it was made.
_DECIDING = {
    **dict.fromkeys([*_SETTINGS, "parallelism", "one_per_node", "fuse", "version"], True),
    "compute": {"backend", "gpu", "gpus", "machine", "cpu", "memory"},
}


class BenchmarkKind(Kind[Benchmark]):
    section = "benchmarks"
    needs_every_replica = True

    def work(self, name: str, stack: Stack, names: Names, local: LocalInputs) -> Work:
        benchmark = self.settings
        deciding = benchmark.model_dump(exclude_unset=True, include=_DECIDING)  # type: ignore[arg-type]
        deciding = {key: value for key, value in deciding.items() if value != {}}
        job = f"{name}-{short_hash(as_json(deciding), length=8)}"
        results = f"gs://{benchmark.metrics_bucket}" if benchmark.metrics_bucket else names.results
        output = f"{results}/{benchmark.label}/{job}"
        backend = benchmark.compute.backend or "job"

        generated = [names.generated(job)] if benchmark.generate else []
        folders = [f"{prefix.rstrip('/')}/" for prefix in [*benchmark.prefixes, *generated]]
        buckets = sorted({grants.split_address(folder)[0] for folder in folders})
        mounts = {bucket: f"/gcs/{bucket}" for bucket in buckets if benchmark.fuse}
        document = benchmark.model_dump(mode="json", exclude_unset=True, include=_SETTINGS)
        document |= {"output": output, "barrier": backend == "jobset", "mounts": mounts}
        if generated:
            document["generate_to"] = generated[0]
        samples = benchmark.epochs * benchmark.steps * benchmark.batch_size
        readers = role_on(
            benchmark.compute,
            backend,
            stack,
            replicas=benchmark.parallelism,
            disk_gib=1 + samples * _BYTES_IN_A_ROW // 2**30,
            command=["python", "-m", "tuneup_trainer.storagebench"],
        )
        reads = grants.to_mount(mounts) or grants.to_read([glob.escape(each) for each in folders])
        return Work(
            id=job,
            output=output,
            backend=backend,
            roles=[readers],
            environment={"TUNEUP_BENCHMARK": as_json(document)},
            grants=[*grants.to_write([output, *generated]), *reads],
            mounts=mounts,
            one_per_node=benchmark.one_per_node,
        )

    def count_key(self, role: Role) -> str:
        return "parallelism"

    def faults(self, key: str, roles: list[Role]) -> Iterator[Fault]:
        if (nodes := self.settings.compute.nodes) > 1:
            yield Fault(f"{key}.compute.nodes", nodes, "would not be used", "set parallelism")
