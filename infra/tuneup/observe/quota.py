"""Look up the project's GPU quota, through Pulumi's Google provider."""

import math
from typing import Any

from tuneup.catalog.quotas import Quota
from tuneup.observe import Unknown
from tuneup.observe.google import ask
from tuneup.observe.storage import Unfinished
from tuneup.plan.quota import possible_quotas
from tuneup.plan.stack import Plan

Limits = dict[Quota, float | Unknown]

_LONGEST_REASON = 120


def observe_quotas(plan: Plan, unfinished: Unfinished) -> Limits:
    """The limit of each quota that a run needs. The API does not say how much is in use."""
    wanted = {
        quota
        for name, chosen_gpu in unfinished.items()
        if plan.runs[name].settings.starts
        for quota in possible_quotas(plan.stack, plan.runs[name], chosen_gpu)
    }
    parent = f"projects/{plan.stack.google.project}"
    answers = {  # One look-up has the limits of every GPU family.
        (service, id_): ask("cloudquota/getSQuotaInfo", parent=parent, service=service, quotaId=id_)
        for service, id_ in sorted({(quota.service, quota.id) for quota in wanted})
    }
    return {quota: _limit(quota, answers[quota.service, quota.id]) for quota in wanted}


def _limit(quota: Quota, answer: Any) -> float | Unknown:
    if isinstance(answer, Unknown):
        said = answer.reason.rpartition("googleapi: ")[2][:_LONGEST_REASON]
        return Unknown(
            f"The look-up needs cloudquotas.googleapis.com and roles/cloudquotas.viewer ({said})."
        )
    applying = [
        row
        for row in answer.dimensions_infos or []
        if (row.dimensions or {}).items() <= quota.dimensions.items()
        and (not row.applicable_locations or (quota.region or "global") in row.applicable_locations)
    ]
    if not applying:
        return Unknown("Google lists no such limit.")
    closest = max(applying, key=lambda row: len(row.dimensions or {}))
    # The API leaves out a limit of nothing, and writes -1 for no limit.
    limit = int(next((each.value for each in closest.details or []), None) or 0)
    return math.inf if limit < 0 else limit
