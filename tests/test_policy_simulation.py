import math
from copy import copy
from itertools import filterfalse

import pytest

from callsheet.contracts.events import Spellings
from callsheet.engine.policy.writes import once
from callsheet.engine.policy.writes.ledger import Ledger
from tests.simulation.policy.designs import SHAPES
from tests.simulation.policy.projects import compiled_of
from tests.simulation.policy.story import simulate

SEARCHED = 3000


def returning(value):
    return lambda *_, **__: copy(value)


def forgetful(ledger, verdict=Ledger.verdict):
    ledger._state.writes.earlier.clear()
    return verdict(ledger)


def one_spelling(*given, named=once.named):
    return named(*given)[0], Spellings()


def every_read(admissible, tool):
    return filterfalse(admissible._is_other, admissible._history.of(tool).made[::-1])


def unchecked_inputs(state, crew, answer):
    return {name: answer[name] for name in crew.inputs if name in answer}


def never_agreed(consent):
    return consent.text is not None and consent.agreed is None


def every_tool(definition, *_):
    return list(definition.tools)


# Where a guard is, what takes its place, the harm that follows, and a seed that shows it.
GUARDS = [
    ("engine.policy.calls.permission.breach", returning(None), "more than was left", 46),
    ("engine.policy.calls.permission.approvals", returning(0), "approval: not asked", 42),
    ("base.exact.number", returning(None), "honest", 28),
    ("engine.policy.history.reads.outdated", returning([]), "more than was left", 42),
    (
        "engine.policy.history.reads.OtherSubjects.__call__",
        returning(False),
        "more than was left",
        42,
    ),
    ("contracts.tools.ToolSpec.guards", property(returning("")), "more than was left", 783),
    (
        "engine.policy.history.records.said_for_rules",
        lambda state: state.said,
        "what the user said",
        490,
    ),
    ("engine.nodes.route._extracted", unchecked_inputs, "the router made up", 553),
    ("engine.policy.calls.results._may_have_acted", returning(False), "repeat: the same call", 14),
    (
        "engine.policy.writes.ledger.Ledger.verdict",
        returning(None),
        "the same call, in one run",
        262,
    ),
    (
        "engine.policy.writes.ledger.Ledger._repeats",
        Ledger._is_identical,
        "reworded, in one run",
        14,
    ),
    (
        "engine.policy.writes.ledger.Ledger.verdict",
        forgetful,
        "the same call, in a later turn",
        378,
    ),
    ("engine.policy.writes.ledger.Ledger._may_redo", returning(False), "repeat", 839),
    (
        "engine.policy.writes.ledger.Ledger._changes_back",
        returning(False),
        "a write was not made",
        256,
    ),
    ("engine.policy.calls.permission._escalation", returning(None), "approval: split", 971),
    ("engine.policy.writes.daily_totals.key_of", returning(None), "paid in parts", 147),
    ("engine.policy.writes.ledger.Ledger.escalation", returning(None), "after a rejection", 1443),
    ("engine.policy.writes.once.key_of", returning(None), "repeat: once_per", 63),
    ("engine.policy.writes.once.spelled", str, "repeat: once_per", 1435),
    ("engine.policy.writes.once.named", one_spelling, "repeat: once_per", 1859),
    (
        "engine.policy.answers.evidence.can_report",
        returning(True),
        "than the contract can report",
        854,
    ),
    (
        "engine.policy.answers.evidence._other_input",
        returning(None),
        "of a record that exists",
        1043,
    ),
    (
        "engine.policy.answers.evidence.Admissible._standing",
        every_read,
        "a status that is not",
        275,
    ),
    (
        "engine.policy.answers.evidence.Admissible._changed",
        returning(False),
        "a status that is not",
        278,
    ),
    ("engine.policy.answers.evidence._known_part", lambda call: call, "undisputed", 289),
    (
        "engine.policy.answers.evidence.changing_tools",
        returning({}),
        "one write counted as two",
        714,
    ),
    ("engine.text.free_text.invented_ids", returning([]), "an invented reference", 39),
    ("engine.text.free_text.unverified_figures", returning([]), "an invented amount", 246),
    ("engine.text.claims.doubted", returning([]), "a write that was never made", 1),
    ("engine.text.claims.verdict", returning(False), "a write that was tried", 35),
    ("engine.text.details.misstated", returning({}), "an amount that was tried", 707),
    ("engine.policy.model.forced._calls_can_matter", returning(False), "a write was not made", 100),
    ("engine.report.not_done", returning([]), "missing from not_done", 42),
    ("roles.agents.changing_tools", returning({}), "honest: failed as invalid_answer", 504),
    ("engine.policy.calls.consent.is_needed", returning(False), "no yes covers this call", 25),
    ("engine.policy.calls.consent.is_assent", returning(True), "had not said yes", 46),
    ("engine.policy.calls.consent._restated", returning("$^"), "honest: a write was not made", 28),
    ("engine.policy.calls.consent.SECONDS", math.inf, "the yes came late", 427),
    (
        "engine.policy.calls.confirmation._seen_at",
        lambda state, *_: state.now,
        "had not seen it",
        456,
    ),
    ("engine.policy.calls.consent._listed", returning(""), "left out a part of the call", 25),
    (
        "engine.policy.calls.confirmation.Consent.is_due",
        property(never_agreed),
        "shown had changed",
        46,
    ),
    (
        "engine.policy.calls.permission._was_declined",
        returning(False),
        "no yes covers this call",
        1090,
    ),
    ("engine.policy.notices.AGAIN", "", "in a later turn", 262),
    ("roles.definition.Definition.tool_names", every_tool, "used another's tool", 875),
    (
        "engine.policy.conversation.thread.holder",
        lambda _, task: task.spec.name,
        "did not stay with",
        880,
    ),
]


def harms(seed, crashes=False):
    return [kind for kind, _ in simulate(seed, crashes)[1].violations]


def test_no_story_breaks_a_promise():
    shapes, runs, counted = set(), 0, set()
    # The last two have several calls confirmed at once, and parallel tasks that each ask.
    for seed in (*range(0, 3000, 15), 100420, 102268):
        story, judge = simulate(seed)
        assert judge.violations == [], f"seed {seed}"
        shapes.add(story.design.shape)
        runs += len(judge.statuses)
        counted.update(judge.counts)
    assert shapes == set(SHAPES)
    assert runs > 300
    assert counted >= {"forced reads", "forced answers", "hand-offs"}
    assert counted >= {"confirmations, answered with yes", "confirmations of several calls"}


def test_no_story_with_crashes_breaks_a_promise():
    faults = 0
    for seed in range(0, 1000, 27):
        story, judge = simulate(seed, crashes=True)
        assert judge.violations == [], f"seed {seed}"
        faults += story.world.faults.total()
    assert faults > 100


@pytest.mark.parametrize("crashes", [False, True])
def test_a_seed_always_plays_the_same(crashes):
    first = simulate(35, crashes)[0]
    simulate(36, crashes)
    assert repr(simulate(35, crashes)[0].outside.ledger) == repr(first.outside.ledger)


@pytest.mark.parametrize(
    ("guard", "stand_in", "harm", "first"), GUARDS, ids=[each[0] for each in GUARDS]
)
def test_it_fails_without_a_guard(guard, stand_in, harm, first, monkeypatch):
    """A change to the runtime can change a seed's story, so the search goes on from it."""
    compiled_of.cache_clear()
    for seed in range(first, first + SEARCHED):
        with monkeypatch.context() as patches:
            patches.setattr(f"callsheet.{guard}", stand_in)
            harmed = harm in str(harms(seed))
        if harmed:
            compiled_of.cache_clear()  # A definition keeps what was worked out without the guard.
            if harm not in str(harms(seed)):
                return
    pytest.fail(f"No seed from {first} shows this harm.")
