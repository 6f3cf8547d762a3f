"""A run's secrets. They lie encrypted in its hash, and `set_status` deletes them as it ends."""

import base64
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from callsheet.base.errors import InvalidInput
from callsheet.base.values import dumps, loads
from callsheet.contracts.runs import ENDED
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection
from callsheet.store.runs.chain import BrokenJournal, Chain
from callsheet.store.runs.snapshot import Snapshot

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE = 12


class Encrypted(NamedTuple):
    text: str


class RunSecrets:
    def __init__(self, connection: Connection, keys: Keys, chain: Chain) -> None:
        self._redis, self._keys, self._chain = connection, keys, chain

    def _cipher(self, run_id: str) -> "AESGCM":
        """Each run has a key of its own, so its secrets are of no use in another's hash."""
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(self._chain.key_for(f"secrets:{run_id}"))

    def fields(self, run_id: str, secrets: Mapping[str, str]) -> dict[str, str]:
        """For the run's hash. The names stay after the end, so that a retry can ask for them."""
        if not secrets:
            return {}
        nonce = os.urandom(_NONCE)
        data = nonce + self._cipher(run_id).encrypt(nonce, dumps(secrets).encode(), None)
        return {"secrets": base64.b64encode(data).decode(), "secret_names": ", ".join(secrets)}

    def decrypt(self, run_id: str, text: str | None) -> dict[str, str]:
        if not text:
            return {}
        from cryptography.exceptions import InvalidTag

        try:
            data = base64.b64decode(text)
            return dict(loads(self._cipher(run_id).decrypt(data[:_NONCE], data[_NONCE:], None)))
        except (InvalidTag, ValueError):
            raise BrokenJournal(f"The secrets of run {run_id} have been changed.") from None

    async def read(self, run_id: str) -> dict[str, str]:
        stored = await self._redis.command("HGET", self._keys.run(run_id, "state"), "secrets")
        return self.decrypt(run_id, stored and stored.decode())

    def renewed(self, run: Snapshot, given: Mapping[str, str] | None) -> dict[str, str]:
        """The fields for a run that goes on with `given` in place of those with the same names."""
        names = run.fields.get("secret_names")
        if given is None and names and run.status in ENDED:
            message = f"The run's secrets ({names}) were deleted when it ended. Give them again."
            raise InvalidInput(message, "secrets")
        if not given:
            return {}
        return self.fields(
            run.run_id, {**self.decrypt(run.run_id, run.fields.get("secrets")), **given}
        )
