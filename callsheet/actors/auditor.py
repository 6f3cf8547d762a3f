"""The auditor gives the verdict on a proposed answer. It needs no model for that."""

from callsheet.contracts.events import AnswerAccepted, AnswerRejected
from callsheet.contracts.messages import Audit
from callsheet.engine.done import judge
from callsheet.store.store import Store


class Auditor:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def handle(self, request: Audit) -> AnswerAccepted | AnswerRejected:
        return judge(await self._store.catalog.definition(request.definition), request)
