"""What is kept of a run that is erased or has expired, so that bills still add up."""

import contextlib

from callsheet.base.moments import DAY
from callsheet.base.values import loads
from callsheet.contracts import events as e
from callsheet.engine.state import Usage
from callsheet.store.index.removed import Removed, mark_of
from callsheet.store.runs.chain import BrokenJournal
from callsheet.store.runs.snapshot import Snapshot


def usage_of(run: Snapshot) -> Removed:
    usage, fields = Usage(), run.fields
    with contextlib.suppress(BrokenJournal):
        for reply in (each for entry in run.entries for each in e.replies_in(entry.event)):
            usage.count(reply)
    day = int(loads(fields["created"]) // DAY)
    return Removed(
        mark_of(run.run_id), run.run_id[:6], day, fields["tenant"], fields["crew"], usage.models
    )
