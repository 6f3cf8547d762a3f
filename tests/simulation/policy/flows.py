"""Generated flows under the policy's judge: rules, approvals, keys, undo, events and timers.

python -m tests.simulation.policy.flows COUNT [FIRST_SEED]

Nothing crashes here. In a quarter of the seeds nothing goes wrong outside either, and then no guard
may stand in a flow's way.
"""

import asyncio
import random
from dataclasses import replace
from functools import lru_cache

from callsheet import Project
from callsheet.service.local import LocalBackend
from callsheet.service.prepare import prepare
from callsheet.testing import ScriptedModel
from callsheet.testing.runtime import scratch_address
from tests.desk import MODELS
from tests.simulation.flows.callers import Callers, booker
from tests.simulation.flows.designs import design_of
from tests.simulation.flows.judge import Judge
from tests.simulation.flows.outside import Outside
from tests.simulation.series import play_series
from tests.simulation.world import World

SEEDS_A_PROJECT = 8
# No event has come, or another run has the seat.
HONEST_FAILURES = ("timeout", "already_done")


@lru_cache(4)
def project_of(number):
    design = design_of(f"policy {number}")
    return design, Project(models=MODELS, crews=design.crews).compiled


class FlowStory:
    def __init__(self, seed, mutation):
        self.world = World(
            seed, replace(scratch_address(), project="simulated", chain_key=b"k"), mutation
        )
        self.world.rate, self.honest = 0, seed % 4 == 0
        self.design, self.compiled = project_of(seed // SEEDS_A_PROJECT)
        Outside.now = Outside(self.world, random.Random(seed), 0 if self.honest else 0.3)

    async def play(self):
        await prepare(store := self.world.store(), self.compiled)
        self.world.staff(self.compiled, ScriptedModel(booker, repeat_last=True))
        callers = Callers(LocalBackend(store, self.compiled, person="ann"), Outside.now)
        await callers.play(2)
        await asyncio.sleep(self.world.unsettled)
        # Side by side, a timer that is due may have to wait for a place.
        alone = self.design.features.isdisjoint(("parallel", "for_each"))
        self.runs, wrong = callers.runs, self.world.violations
        wrong += Judge(self.design, callers, 1 if alone else None).violations()
        for run in self.runs if self.honest else ():
            reasons = [each.reason for each in run.failures]
            reasons += [run.reason] * (run.status == "failed")
            wrong += [f"honest work failed: {x}" for x in reasons if x.code not in HONEST_FAILURES]


def simulate(seed, mutation=None):
    story = FlowStory(seed, mutation)
    story.world.play(story.play)
    return story


if __name__ == "__main__":
    play_series(simulate)
