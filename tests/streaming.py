"""A model whose reply goes on only once the test has been shown what came before."""

import asyncio
import threading

from callsheet.testing import Reply, ScriptedModel


class Paced(ScriptedModel):
    """A line may be a list of texts, pauses, `...` for a wait, and a last Reply or an error."""

    def __init__(self, *lines):
        super().__init__(*(self._wrapped(each) for each in lines))
        self.seen = threading.Semaphore(0)

    @staticmethod
    def _wrapped(line):
        def said(request):
            parts = line(request) if callable(line) else line
            return Reply(calls=parts if isinstance(parts, list) else [parts])

        return said

    async def stream(self, body, run_id, traceparent=""):
        for part in (await self._reply(body, run_id)).calls:
            if part is ...:
                async with asyncio.timeout(10):
                    while not self.seen.acquire(blocking=False):  # noqa: ASYNC110
                        await asyncio.sleep(0.002)
            elif isinstance(part, Exception):
                raise part
            elif isinstance(part, Reply):
                yield part.completion()
            elif isinstance(part, str):
                yield {"choices": [{"delta": {"content": part}}]}
            else:
                await asyncio.sleep(part)
        yield Reply().completion()


def read(stream, model):
    pieces = []
    for piece in stream:
        pieces.append(piece)
        if piece.text:
            model.seen.release()
    return pieces


def texts(pieces):
    return [each.text for each in pieces if each.type == "text"]
