"""The records of tools' offences, and which tools are kept apart for them."""

from collections.abc import Collection, Iterable

OFFENCES = "offences"
"""With a version, the name of their `ExpiringSet`."""
_GUILTY_SECONDS, _SUSPECT_SECONDS = 30 * 86400, 3600


def charge(tools: Collection[str]) -> tuple[str, float]:
    """The record of an offence that one of `tools` has committed, and for how long it stands."""
    return " ".join(sorted(tools)), _SUSPECT_SECONDS if len(tools) > 1 else _GUILTY_SECONDS


def kept_apart(records: Iterable[str]) -> set[str]:
    """Those that shared an offence are cleared once one of them has offended on its own."""
    groups = [set(each.split()) for each in records]
    guilty = set[str]().union(*(each for each in groups if len(each) == 1))
    return guilty.union(*(each for each in groups if not each & guilty))
