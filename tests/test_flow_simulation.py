"""Both simulations' checks of flows. tests/test_simulation.py plays the schedules with crashes."""

from importlib.resources import files

import pytest

from callsheet.engine.nodes import undo
from callsheet.engine.policy.writes import reversal
from tests.simulation import schedule
from tests.simulation.policy import flows

SEARCHED = 400
SCRIPTS = files("callsheet.store") / "lua"


def returning(value):
    return lambda *_: value


def oldest_first(state, tasks, done=undo._done):
    return [(-abs(at), task) for at, task in done(state, tasks)]


def without_handlers(tasks, has_acted, undoable=reversal.undoable):
    return undoable(tasks, has_acted) if isinstance(tasks, list) else ()


# A script's text and what takes its place, or a name and its stand-in. Then the harm that follows,
# and a seed that shows it.
WITH_CRASHES = [
    (schedule.WITHOUT_INTENTS, "a step ran twice", 0),
    (schedule.WITHOUT_INTENTS, "an undo ran twice", 0),
    (("if found then return found end", ""), "an event was lost", 136),
    (("if earlier[1] then", "if false then"), "an event was delivered twice", 3),
    (("redis.call('DEL', shard .. 'event:' .. name)", ""), "an event was delivered twice", 3),
    (("redis.call('ZADD', own .. 'waiting', wake, id)", ""), "a timer was lost", 0),
    (("'-inf', limit, 'LIMIT', 0, 1", "'-inf', 0"), "its event was kept", 6),
]
OF_POLICY = [
    (("engine.policy.calls.permission.breach", returning(None)), "a rule was broken", 17),
    (("engine.policy.history.reads.outdated", returning([])), "a rule was broken", 17),
    (("engine.policy.calls.permission.approvals", returning(0)), "an approval was bypassed", 8),
    (("engine.policy.writes.once.key_of", returning(None)), "a once_per write was repeated", 8),
    (("engine.nodes.undo._done", returning([])), "an undo was lost", 3),
    (("engine.policy.writes.reversal.undoable", without_handlers), "an undo was lost", 1341),
    (("engine.nodes.undo._done", oldest_first), "undone out of order", 13),
    (("engine.nodes.undo._lasting", returning([])), "past a point of no return", 17),
    (("'-inf', now, 'BYSCORE', 'LIMIT', 0, 1000", "'-inf', now - 2000, 'BYSCORE'"), "s late", 24),
]
CASES = [(schedule, *each) for each in WITH_CRASHES] + [(flows, *each) for each in OF_POLICY]


def test_no_flow_breaks_a_promise():
    features, statuses = set(), set()
    for seed in range(0, 200, 3):
        story = flows.simulate(seed)
        assert story.world.violations == [], f"seed {seed}"
        features |= story.design.features
        statuses.update(run.status for run in story.runs)
    assert features >= {"crew", "for_each", "until", "handler", "undo", "parallel", "role", "take"}
    assert statuses == {"completed", "degraded", "failed", "cancelled"}


@pytest.mark.parametrize(("simulation", "change", "harm", "first"), CASES)
def test_it_fails_without_a_guard(simulation, change, harm, first, monkeypatch):
    """A change to the runtime can change a seed's story, so the search goes on from it."""
    if not isinstance(change[1], str):
        monkeypatch.setattr(f"callsheet.{change[0]}", change[1])
        change = None
    else:
        assert any(change[0] in each.read_text() for each in SCRIPTS.iterdir())
    for seed in range(first, first + SEARCHED):
        if harm in str(simulation.simulate(seed, change).world.violations):
            monkeypatch.undo()
            assert simulation.simulate(seed).world.violations == []
            return
    pytest.fail(f"No seed from {first} shows this harm.")
