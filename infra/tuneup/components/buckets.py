"""The stack's buckets, and the local files that go into them."""

from collections.abc import Collection, Sequence

import pulumi
from pulumi import ResourceOptions

from tuneup.plan.grants import to_read
from tuneup.plan.stack import Plan
from tuneup.plan.workload import GOOGLE_STACK_LABEL
from tuneup.providers.storage import BucketMark, EmulatedBucket, Upload

_WEEK_SECONDS = 7 * 86400


class Buckets(pulumi.ComponentResource):
    def __init__(
        self,
        name: str,
        plan: Plan,
        *,
        adopt: Collection[str],
        after: Sequence[pulumi.Resource],
        opts: ResourceOptions | None = None,
    ) -> None:
        """`adopt` names the buckets that this stack made earlier, and may since have let go of."""
        super().__init__("tuneup:index:Buckets", name, None, opts)
        storage = plan.stack.config.storage
        kept = storage.on_destroy != "delete"
        self.ready = list(after)
        for purpose, bucket in plan.created_buckets.items():
            options = ResourceOptions(
                parent=self, depends_on=after, protect=storage.on_destroy == "refuse"
            )
            created: pulumi.Resource
            if plan.emulator:
                created = EmulatedBucket(bucket, plan.emulator, delete=not kept, opts=options)
            else:
                options.retain_on_delete = kept
                if bucket in adopt:  # an import does not read labels back
                    options.import_, options.ignore_changes = bucket, ["labels"]
                created = _google_bucket(bucket, plan, options, versioned=purpose == "data")
            on_bucket = ResourceOptions(parent=self, depends_on=[created])
            mark = BucketMark(bucket, plan, kept=kept, opts=on_bucket)
            self.ready += [created, mark]

        when_ready = ResourceOptions(parent=self, depends_on=self.ready)
        local = {each.digest: each for run in plan.runs.values() for each in run.uploads}
        self.uploads = {
            digest: Upload(each, plan.names.uploads, plan.emulator, when_ready)
            for digest, each in local.items()
        }
        for reader in sorted(set(plan.stack.config.readers)):
            from tuneup.components.google import grant_access

            grant_access(reader, reader, to_read([f"{plan.names.results}/"]), when_ready)
        self.register_outputs({})


def _google_bucket(
    name: str, plan: Plan, opts: ResourceOptions, *, versioned: bool
) -> pulumi.Resource:
    import pulumi_gcp as gcp

    storage, google = plan.stack.config.storage, plan.stack.google
    # No rule matches a live object, so none can delete a result.
    rules: list[gcp.storage.BucketLifecycleRuleArgsDict] = [
        {"action": {"type": "AbortIncompleteMultipartUpload"}, "condition": {"age": 1}}
    ]
    if versioned:
        replaced: gcp.storage.BucketLifecycleRuleConditionArgsDict = {
            "with_state": "ARCHIVED",
            "days_since_noncurrent_time": 30,
        }
        rules.append({"action": {"type": "Delete"}, "condition": replaced})
    # Soft delete would bill every pruned checkpoint for a week, so only protected stacks have it.
    soft_delete = _WEEK_SECONDS if storage.on_destroy == "refuse" else 0
    return gcp.storage.Bucket(
        name,
        name=name,
        project=google.project,
        location=plan.bucket_location,
        uniform_bucket_level_access=True,
        public_access_prevention="enforced",
        versioning={"enabled": versioned},
        soft_delete_policy={"retention_duration_seconds": soft_delete},
        lifecycle_rules=rules,
        force_destroy=storage.on_destroy == "delete",
        labels={GOOGLE_STACK_LABEL: plan.names.stack},
        opts=opts,
    )
