"""Dividing a model's replicas among runners, each of which works out the same shares."""

import math
from collections.abc import Mapping, Sequence

from callsheet.contracts.scheduling import Report, Share


def _fair_level(supply: float, demands: Sequence[float]) -> float:
    """The most that any one gets, when none gets more than it asks for."""
    for index, demand in enumerate(sorted(demands)):
        if demand > (level := supply / (len(demands) - index)):
            return level
        supply -= demand
    return math.inf


def own_share(supply: float, own: Mapping[str, float], others: Sequence[Report]) -> float:
    """In replicas. Tenants get equal shares, and then the runners that have a tenant's runs."""
    if not any(each.traffic.queued for each in others):
        return math.inf
    asked: dict[str, list[float]] = {}
    for demands in (own, *(each.demand for each in others)):
        for tenant, demand in demands.items():
            asked.setdefault(tenant, []).append(demand)
    level = _fair_level(supply, [sum(each) for each in asked.values()])
    if level == math.inf or not own:
        return math.inf
    return sum(min(demand, _fair_level(level, asked[tenant])) for tenant, demand in own.items())


def held_by(others: Sequence[Report], replica: str) -> Share:
    shares = [each.held[replica] for each in others if replica in each.held]
    return Share(
        batch=sum(each.batch for each in shares),
        chats=sum(each.chats for each in shares),
        chatting=any(each.chatting for each in shares),
    )
