from collections import Counter

import pytest

from tests.simulation.schedule import WITHOUT_EPOCHS, WITHOUT_INTENTS, simulate

VITAL = [
    *(
        f"{side}:{step}"
        for side in ("before", "after")
        for step in (
            "claim",
            "append:write_intended",
            "begin",
            "post",
            "reserve",
            "settle",
            "append:run_ended",
        )
    ),
    "tool:before_effect",
    "tool:after_effect",
    "tool:reconcile",
    "request:executor",
    "reply:executor",
]


def test_no_schedule_loses_a_run_or_repeats_a_write():
    def unmet():
        return [(p, f) for p in VITAL for f in ("crash", "stall", "loss") if not faults[p, f]]

    faults = Counter()
    for seed in range(1000):
        if seed >= 300 and not unmet():
            break
        world = simulate(seed).world
        assert world.violations == [], f"seed {seed}"
        faults += world.faults
    assert unmet() == []


def test_a_seed_always_plays_the_same():
    first, second = simulate(7), simulate(7)
    assert (first.runs, first.world.faults) == (second.runs, second.world.faults)


@pytest.mark.parametrize(
    ("mutation", "harm"), [(WITHOUT_EPOCHS, "superseded"), (WITHOUT_INTENTS, "repeated")]
)
def test_it_fails_without_a_safeguard(mutation, harm):
    assert any(harm in str(simulate(seed, mutation).world.violations) for seed in range(300))
