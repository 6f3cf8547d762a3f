"""A run exactly as it is stored, whether in Redis or in the archive."""

import re

from pydantic import ConfigDict, Field

from callsheet.base.heavy import unlocked_cache
from callsheet.base.values import Frozen, loads
from callsheet.contracts.events import FORMAT, Entry, RunAccepted, RunEnded
from callsheet.contracts.runs import ENDED
from callsheet.store.runs.chain import BrokenJournal, Chain, NewerJournal, decode

_DIGEST = re.compile(rb'"([0-9a-f]{64})"')


def answered(once: str, wait: int) -> dict[str, str]:
    return {f"answered:{once}": str(wait)} if once else {}


class Snapshot(Frozen):
    """As JSON, this is the archive's file format. Only there has it `definition` and `files`."""

    model_config = ConfigDict(ignored_types=(unlocked_cache,))

    run_id: str
    fields: dict[str, str]
    records: list[bytes]
    values: dict[bytes, bytes]
    inbox: dict[str, bytes] = {}
    definition: str | None = None
    files: dict[str, str] = Field(default={}, exclude_if=lambda files: not files)  # In base64.

    @unlocked_cache
    def entries(self) -> list[Entry]:
        self.require_readable()
        return [decode(record, self.values) for record in self.records]

    def require_readable(self) -> None:
        """A run has the format of the newest release that has written to it."""
        if (format := int(self.fields.get("format", 1))) > FORMAT:
            raise NewerJournal(format)

    @property
    def status(self) -> str:
        return self.fields["status"]

    @property
    def requests(self) -> dict[str, str]:
        """The request that made it and those that answered it, by their idempotency keys."""
        own = {self.fields["once"]: self.fields["request"]} if "once" in self.fields else {}
        return own | dict(loads(self.fields.get("answers", "{}")))

    def answering(self, once: str) -> dict[str, str]:
        """The field that ties a request to the wait which it answers now."""
        return answered(once, len(self.records) - 1)

    def answered_at(self, once: str) -> int:
        """That wait's place in the journal, or -1 for the request that made the run."""
        return int(self.fields.get(f"answered:{once}", -1))

    @property
    def size(self) -> int:
        return sum(map(len, self.records)) + sum(map(len, self.values.values()))

    def part(self, start: int, most: int) -> "Snapshot":
        """Its events from `start` on, until they have `most` bytes. It holds on to no others."""
        records, values, size = [], dict[bytes, bytes](), 0
        for record in self.records[start:]:
            if size >= most:
                break
            own = {ref: self.values[ref] for ref in _DIGEST.findall(record) if ref in self.values}
            size += len(record) + sum(map(len, own.values()))
            records.append(record)
            values |= own
        return Snapshot(run_id=self.run_id, fields=self.fields, records=records, values=values)

    @property
    def accepted(self) -> RunAccepted:
        if not (self.entries and isinstance(first := self.entries[0].event, RunAccepted)):
            raise BrokenJournal(f"The first event of run {self.run_id} is missing.")
        return first

    def verify(self, chain: Chain) -> None:
        """Raises BrokenJournal if an event was edited, removed or moved, or the end cut off."""
        head = chain.verify(self.run_id, self.records)
        if self.fields["tenant"] != self.accepted.tenant:
            raise BrokenJournal(f"Run {self.run_id} is filed under another tenant than its own.")
        last, seal = self.entries[-1].event, self.fields.get("seal", "").encode()
        if self.status in ENDED and not (isinstance(last, RunEnded) and seal == chain.seal(head)):
            raise BrokenJournal(f"Run {self.run_id} has ended, but its end is cut off or unsealed.")
        # A run that was resumed keeps its old seal, which one of its events must account for.
        if seal and self.status not in ENDED and seal not in map(chain.seal_after, self.records):
            raise BrokenJournal(f"Run {self.run_id} was sealed, but its end is cut off.")
        if self.status in ENDED and isinstance(last, RunEnded) and last.status != self.status:
            raise BrokenJournal(f"Run {self.run_id} is listed as {self.status}, not {last.status}.")
