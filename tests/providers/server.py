"""A provider's API on loopback. It plays a script, by how many results a request holds."""

import asyncio
import base64
import json
from dataclasses import dataclass, field

from aiohttp import web

from callsheet.api.loop import LoopThread


class Refused(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Refused(message)


@dataclass
class Step:
    """With `hangs`, it stops after its first sentence until the client hangs up."""

    text: str = ""
    tool: str = ""
    args: dict = field(default_factory=dict)
    hangs: bool = False
    cut_off: bool = False


@dataclass
class Turn:
    number: int
    step: Step
    signature: str
    id: str

    @property
    def thought(self):
        return f"Thought {self.number}."

    @property
    def sentences(self):
        first, dot, rest = self.step.text.partition(". ")
        return [each for each in (first + dot + rest[:1], rest[1:]) if each]


def sse(*events):
    return [
        (f"event: {each['type']}\n" if "type" in each else "").encode()
        + f"data: {json.dumps(each)}\n\n".encode()
        for each in events
    ]


class ProviderServer:
    """Each reply has read 1,000 tokens, 600 of them cached, and written 50."""

    def __init__(self, api, *steps):
        self.api, self.steps, self.faults = api, steps, []
        self.requests, self.headers, self.refusals, self.hang_ups = [], [], [], []
        self.issued, self.pages = {}, {}
        self._loop = LoopThread()
        self.url = self._loop.call(self._start()) + api.base

    async def _start(self):
        app = web.Application(client_max_size=10**8)
        app.router.add_post("/{path:.*}", self._answer)
        app.router.add_get("/{path:.*}", self._page)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _page(self, request):
        return web.json_response(self.pages.get(request.path), status=200 if self.pages else 404)

    async def _answer(self, request):
        body = await request.json()
        self.requests.append(body)
        self.headers.append(request.headers)
        if self.faults and (fault := self.faults.pop(0)):
            return web.json_response(fault[1], status=fault[0])
        try:
            number = self.api.check(request, body, self.issued)
        except (Refused, ValueError) as refusal:
            self.refusals.append(str(refusal))
            return web.json_response(self.api.error(str(refusal)), status=400)
        # It holds what looks like a phone number, as a random one may.
        signature = base64.b64encode(f"{id(self)}:{number}".ljust(24).encode()).decode()
        signature += "+14155552671"
        turn = self.issued[signature] = Turn(
            number, self.steps[number], signature, f"srv{number:06}"
        )
        if not (body.get("stream") or "stream" in request.path.lower()):
            await self._hang(turn)
            return web.json_response(self.api.whole(turn))
        response = web.StreamResponse(headers={"Content-Type": self.api.stream_type})
        await response.prepare(request)
        for event in self.api.events(turn):
            await response.write(event)
            if turn.sentences and turn.sentences[0].encode() in event:
                await self._hang(turn, response)
        return response

    async def _hang(self, turn, response=None):
        try:
            while turn.step.hangs:
                await asyncio.sleep(0.02)
                if response:
                    await response.write(self.api.keep_alive)
        except (asyncio.CancelledError, ConnectionError):
            self.hang_ups.append(turn.number)
            raise

    def close(self):
        self._loop.call(self._runner.cleanup())
        self._loop.close()
