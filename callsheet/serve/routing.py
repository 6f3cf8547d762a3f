"""What Serve needs in order to follow the scheduler: where a call goes, and how many replicas run.

This file travels by value.
"""

from typing import Any

from ray.serve.config import AutoscalingContext
from ray.serve.request_router import PendingRequest, RequestRouter, RunningReplica


class NamedReplicaRouter(RequestRouter):
    """A request's session id names its replica. With none, or if that has gone, any will do."""

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> list[list[RunningReplica]]:
        name = pending_request and pending_request.metadata.session_id
        if pending_request:
            pending_request.routing_context.should_backoff = True
        named = [each for each in candidate_replicas if each.replica_id.unique_id == name]
        return [named, candidate_replicas]


def replicas_wanted(context: AutoscalingContext) -> tuple[float, dict[str, Any]]:
    """As many as the runs that are admitted or queued would fill. Replicas pass that on.

    Calls that are not scheduled, such as an embedder's, count as they do by default.
    """
    told = (context.raw_metrics or {}).get("wanted", {}).values()
    wanted = max((series[-1].value for series in told if series), default=0)
    assert context.config
    by_calls = context.total_num_requests / context.config.get_target_ongoing_requests()
    return max(wanted, by_calls), {}
