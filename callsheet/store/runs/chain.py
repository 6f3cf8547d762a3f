"""A journal's stored form: each event behind a keyed hash over it and the one before."""

import hashlib
import hmac
import json
from collections.abc import Mapping, Sequence

from pydantic import TypeAdapter
from pydantic_core import to_json

from callsheet.base.errors import CallsheetError, Unavailable
from callsheet.base.values import dumps
from callsheet.contracts.events import FORMAT, Entry, Event

LARGE = 4096
_LINK = 64
_events: TypeAdapter[Event] = TypeAdapter(Event)


class BrokenJournal(CallsheetError):
    """A journal is not as its runner wrote it."""

    code = "broken_journal"


class NewerJournal(Unavailable, BrokenJournal):
    """Nothing is wrong with it, and a newer release can go on with it."""

    def __init__(self, format: int) -> None:
        super().__init__("A newer Callsheet wrote this journal. Upgrade to read it.")
        self.format = format


class Chain:
    def __init__(self, key: bytes) -> None:
        self._keyed = hmac.new(key, digestmod="sha256")  # A copy is quicker than a new one.

    def _sign(self, *parts: bytes) -> bytes:
        signer = self._keyed.copy()
        signer.update(b"\n".join(parts))
        return signer.hexdigest().encode()

    @property
    def fingerprint(self) -> bytes:
        return self._sign(b"fingerprint")

    def key_for(self, purpose: str) -> bytes:
        return bytes.fromhex(self._sign(b"key", purpose.encode()).decode())

    def start(self, run_id: str) -> bytes:
        return self._sign(b"start", run_id.encode())

    def seal(self, head: bytes) -> bytes:
        return self._sign(b"seal", head)

    def extend(self, head: bytes, entry: Entry, values: dict[str, bytes]) -> bytes:
        """The record that follows `head`. Its large fields are moved into `values`."""
        body = to_json(entry)
        if len(body) > LARGE:
            stored, refs = entry.model_dump(mode="json"), {}
            for name, value in list(stored["event"].items()):
                if len(text := dumps(value).encode()) > LARGE:
                    refs[name] = hashlib.sha256(text).hexdigest()
                    values[refs[name]] = text
                    del stored["event"][name]
            body = dumps(stored | {"refs": refs} if refs else stored).encode()
        return self._sign(head, body) + body

    def verify(
        self, run_id: str, records: Sequence[bytes], head: bytes = b"", first: int = 0
    ) -> bytes:
        """Return the chain's head, or raise BrokenJournal naming the first bad event."""
        head = head or self.start(run_id)
        for seq, record in enumerate(records, first):
            head = self._sign(head, record[_LINK:])
            if not hmac.compare_digest(head, link_of(record)):
                raise BrokenJournal(f"Event {seq} of run {run_id} does not match its hash.")
        return head

    def seal_after(self, record: bytes) -> bytes:
        return self.seal(link_of(record))

    def signed(self, context: str, body: bytes) -> bytes:
        """So that access to Redis is not enough to send a run a message, or to make an API key."""
        return self._sign(b"signed", context.encode(), body) + body

    def unsigned(self, context: str, stored: bytes) -> bytes | None:
        body = stored[_LINK:]
        return body if hmac.compare_digest(self.signed(context, body), stored) else None

    def sign_message(self, run_id: str, event: Event) -> bytes:
        return self.signed(f"inbox:{run_id}", event.model_dump_json().encode())

    def sign_for_any(self, event: Event) -> bytes:
        """For whichever tasks await its topic. A script adds each one's name, as a second line."""
        return self.signed("event", event.model_dump_json().encode())

    def open_message(self, run_id: str, message: bytes) -> Event | None:
        signed, _, task = message.partition(b"\n")
        if task:
            body = self.unsigned("event", signed)
            about = {"task": task.decode()}
            return _events.validate_json(body).model_copy(update=about) if body else None
        body = self.unsigned(f"inbox:{run_id}", message)
        return _events.validate_json(body) if body else None


def link_of(record: bytes) -> bytes:
    return record[:_LINK]


def decode(record: bytes, values: Mapping[bytes, bytes]) -> Entry:
    try:
        if b'"refs":{' not in record and not record.startswith(b'{"seq":0,', _LINK):
            return Entry.model_validate_json(record[_LINK:])
        stored = json.loads(record[_LINK:])
        if (format := stored["event"].get("format", FORMAT)) > FORMAT:
            raise NewerJournal(format)
        for name, ref in stored.pop("refs", {}).items():
            text = values.get(ref.encode(), b"")
            if hashlib.sha256(text).hexdigest() != ref:
                raise BrokenJournal(f"The '{name}' of event {stored['seq']} is missing or changed.")
            stored["event"][name] = json.loads(text)
        return Entry.model_validate(stored)
    except (ValueError, KeyError):
        raise BrokenJournal("An event in the journal cannot be read.") from None
