import sys
from collections import Counter

from tests.simulation.schedule import simulate

count, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
faults, statuses, failures = Counter(), Counter(), 0
for seed in range(first, first + count):
    schedule = simulate(seed)
    faults += schedule.world.faults
    statuses.update(run.status for run in schedule.runs)
    if schedule.world.violations:
        failures += 1
        print(f"Seed {seed}:", *schedule.world.violations, sep="\n  ", flush=True)
points = {point for point, _ in faults}
print(
    f"{failures} of {count} schedules failed.",
    f"{faults.total()} faults at {len(points)} points.",
    dict(statuses),
)
sys.exit(bool(failures))
