"""Tells the project's webhook of waits, endings and alerts, at least once, as Standard Webhooks."""

import asyncio
import base64
import binascii
import contextlib
import hmac
import logging
import os
import time
from typing import NamedTuple

import httpx

from callsheet.actors.state import state_of
from callsheet.base.errors import CallsheetError, Unavailable
from callsheet.base.http import HttpClient
from callsheet.base.net import proxy_for
from callsheet.base.values import digest, dumps, loads
from callsheet.contracts.events import Entry
from callsheet.contracts.runs import Alert
from callsheet.engine.policy.masking import masked_for
from callsheet.engine.state import State
from callsheet.roles.settings import Webhook
from callsheet.store.runs.journal import Notice
from callsheet.store.store import Store

_TIMEOUT_SECONDS = 10
_ALERT_SECONDS = 86_400
_ENDING_SECONDS = 3 * 86_400
_BATCH = 50
_log = logging.getLogger(__name__)


class _Notification(NamedTuple):
    at: float
    id: str
    body: str


def signing_key(webhook: Webhook) -> bytes:
    if not (secret := os.environ.get(webhook.secret_env, "").strip()):
        raise Unavailable(f"The webhook needs {webhook.secret_env}. Set it, or use .env.")
    try:
        encoded = secret.startswith("whsec_")
        return (
            base64.b64decode(secret.removeprefix("whsec_") + "==") if encoded else secret.encode()
        )
    except binascii.Error:
        raise Unavailable(f"{webhook.secret_env} must be base64 after 'whsec_'.") from None


class WebhookSender:
    def __init__(self, store: Store, webhook: Webhook) -> None:
        self._store, self._url, self._key = store, webhook.url, signing_key(webhook)
        self._states: dict[str, asyncio.Task[tuple[State, list[Entry]]]] = {}  # Of one batch.

    async def keep_delivering(self) -> None:
        while True:
            with contextlib.suppress(Unavailable):
                await self.deliver()
            await asyncio.sleep(0.5)

    async def deliver(self) -> None:
        """Send all that is due now."""
        while True:
            ticket, due = await self._store.outbox.take(3 * _TIMEOUT_SECONDS, _BATCH)
            if not due:
                return
            client = HttpClient(httpx.Timeout(None), proxy=proxy_for(self._url))
            async with contextlib.aclosing(client):
                await asyncio.gather(*(self._send(client, ticket, each) for each in due))
            self._states = {}

    async def _send(self, client: HttpClient, ticket: int, subject: str) -> None:
        try:
            again_in, notification = None, await self._notification(subject)
            if notification and not await self._post(client, notification):
                again_in = min(3600, max(1, time.time() - notification.at))  # The pauses double.
            await self._store.outbox.finish(subject, ticket, again_in)
        except Unavailable as error:  # It falls due again, and the rest of its batch goes on.
            _log.warning("A notice for the webhook is put off: %s", error)

    async def _notification(self, subject: str) -> _Notification | None:
        """A subject is an alert, a notice or, from format 1, a run's id."""
        told = {"run_id": subject} if subject.isalnum() else loads(subject)
        if "reason" in told:
            alert = Alert.model_validate_json(subject)
            body = dumps({"type": "crew.alert", "data": alert})
            recent = time.time() - alert.at < _ALERT_SECONDS
            return _Notification(alert.at, f"msg_{digest(subject)}", body) if recent else None
        notice = Notice.model_validate(told)
        if (run_id := notice.run_id) not in self._states:
            self._states[run_id] = asyncio.create_task(self._state_of(run_id))
        try:
            state, entries = await self._states[run_id]
        except Unavailable:
            raise
        except CallsheetError:
            return None
        data = state.caller.model_dump(exclude={"trace_id"}) | {"crew": state.definition.name}
        if notice.ended:  # It may have been resumed since.
            end = (entry := entries[notice.ended]).event.model_dump()
            data |= {"status": end["status"], "output": end["output"]}
            data |= {"reason": masked_for(state, end["reason"])}
            body = dumps({"type": "run.ended", "data": data})
            recent = time.time() - entry.at < _ENDING_SECONDS
            return _Notification(entry.at, f"msg_{digest(subject)}", body) if recent else None
        if (wait_id := notice.wait or next(iter(state.waits.open), "")) not in state.waits.open:
            return None
        waiting = state.waits.asked[wait_id]
        data |= {"waiting": waiting}
        name = f"msg_{digest(run_id, waiting.id, waiting.approved_by)}"
        return _Notification(state.now, name, dumps({"type": "run.waiting", "data": data}))

    async def _state_of(self, run_id: str) -> tuple[State, list[Entry]]:
        snapshot = await self._store.journal.snapshot(run_id)
        return await state_of(self._store, snapshot), snapshot.entries

    async def _post(self, client: HttpClient, notification: _Notification) -> bool:
        name, body, now = notification.id, notification.body, str(int(time.time()))
        signature = hmac.digest(self._key, f"{name}.{now}.{body}".encode(), "sha256")
        headers = {
            "Content-Type": "application/json",
            "webhook-id": name,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        posting = client.stream("POST", self._url, content=body, headers=headers)
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS), posting as reply:
                failure = "" if reply.is_success else f"HTTP {reply.status_code}"
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            failure = type(error).__name__
        if failure:
            _log.warning("The webhook failed (%s), and will be tried again.", failure)
        return not failure
