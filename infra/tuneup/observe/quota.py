"""Look up the project's GPU quota, through Pulumi's Google provider."""

import math
from collections.abc import Collection
from typing import Any

import pulumi_gcp as gcp

from tuneup.catalog.quotas import Quota
from tuneup.observe import Unknown
from tuneup.plan.quota import possible_quotas
from tuneup.plan.stack import Plan

_LONGEST_REASON = 120


def observe_quotas(plan: Plan, finished: Collection[str]) -> dict[Quota, float | Unknown]:
    """The limit of each quota that a run needs. The API does not say how much is in use."""
    runs = [run for run in plan.runs.values() if run.settings.starts and run.name not in finished]
    wanted = {quota for run in runs for quota in possible_quotas(plan.stack, run)}
    rows = {  # One look-up has the limits of every GPU family.
        names: _rows(str(plan.stack.google.project), *names)
        for names in sorted({(quota.service, quota.id) for quota in wanted})
    }
    return {quota: _limit(quota, rows[quota.service, quota.id]) for quota in wanted}


def _rows(project: str, service: str, quota_id: str) -> list[Any] | Unknown:
    try:
        found = gcp.cloudquota.get_s_quota_info(
            parent=f"projects/{project}", service=service, quota_id=quota_id
        )
    except Exception as error:  # Pulumi raises a bare Exception for a failed look-up
        said = " ".join(str(error).split()).rpartition("googleapi: ")[2][:_LONGEST_REASON]
        return Unknown(
            f"The look-up needs cloudquotas.googleapis.com and roles/cloudquotas.viewer ({said})."
        )
    return list(found.dimensions_infos or [])


def _limit(quota: Quota, rows: list[Any] | Unknown) -> float | Unknown:
    if isinstance(rows, Unknown):
        return rows
    applying = [
        row
        for row in rows
        if (row.dimensions or {}).items() <= quota.dimensions.items()
        and (not row.applicable_locations or (quota.region or "global") in row.applicable_locations)
    ]
    if not applying:
        return Unknown("Google lists no such limit.")
    closest = max(applying, key=lambda row: len(row.dimensions or {}))
    # The API leaves out a limit of nothing, and writes -1 for no limit.
    limit = int(next((each.value for each in closest.details or []), None) or 0)
    return math.inf if limit < 0 else limit
