"""Virtual time, processes that crash and stall, and the fault points between them."""

import asyncio
import atexit
import contextlib
import contextvars
import hashlib
import logging
import random
import re
import selectors
import socket
from collections import Counter
from functools import cache
from unittest import mock

import hiredis
import redis

from callsheet.actors.auditor import Auditor
from callsheet.actors.executor import ToolExecutor
from callsheet.actors.mailbox import BatchingLink, Mailbox, Pool
from callsheet.actors.planner import Planner
from callsheet.actors.runner import Runner
from callsheet.roles.definition import Definition
from callsheet.store.redis import connection
from callsheet.store.store import Store

EPOCH = 1_800_000_000
CALM_AFTER = 40
_current = contextvars.ContextVar("process", default=None)
_EVENT = re.compile(rb'"type":"(\w+)"')
_REAL_SCRIPT = connection._script
_DEFINITIONS = {}  # By digest. They never change, so no process need parse one again.


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.now, loop = 0.0, self

        class Jump(selectors.SelectSelector):
            def select(self, timeout=None):
                loop.now += timeout
                return []

        super().__init__(Jump())
        self.set_task_factory(self._owned_task)

    def time(self):
        return self.now

    @staticmethod
    def _owned_task(loop, coroutine, **options):
        task = asyncio.Task(coroutine, loop=loop, **options)
        if process := _current.get():
            process.tasks[task] = None
            task.add_done_callback(process.tasks.pop)
        return task


class Process:
    def __init__(self, world, name, make):
        self.world, self.name, self.make = world, name, make
        self.id = f"{name}.{len(world.processes)}.0"
        self.tasks, self.dead, self.stalled_until = {}, False, 0
        world.processes[self.id] = world.named[name] = self
        self.skew = world.skew and world.chance.uniform(-world.skew, world.skew)
        self.context = contextvars.Context()
        self.context.run(_current.set, self)
        self.mailbox = self.context.run(lambda: Mailbox(make(world.store(self))))

    async def gate(self):
        """Nothing passes in or out of a process that is stalled or dead."""
        if self.stalled_until > self.world.loop.now:
            await asyncio.sleep(self.stalled_until - self.world.loop.now)
        if self.dead:
            raise asyncio.CancelledError

    def crash(self):
        self.dead = True
        for task in list(self.tasks):
            task.cancel()
        restart = self.world.chance.uniform(0.1, 4)
        self.world.loop.call_later(restart, Process, self.world, self.name, self.make)


class NoSignals:
    """Every hint is lost, which the runtime has to survive anyway."""

    def listen(self, *_, **__):
        return contextlib.nullcontext()


class Errors(logging.Handler):
    def __init__(self, found):
        super().__init__(logging.ERROR)
        self.found = found

    def emit(self, record):
        self.found.append(self.format(record))


@cache
def _script_in_virtual_time(name, format, mutation):
    source = _REAL_SCRIPT(name, format)[1].replace(
        "redis.call('TIME')", "{0, tonumber(redis.call('GET', 'clock'))}"
    )
    source = source.replace(*mutation) if mutation else source
    return hashlib.sha1(source.encode()).hexdigest(), source


class Wire:
    """One plain connection for all worlds. A client library would cost more than Redis does."""

    def __init__(self, url):
        options = redis.connection.parse_url(url)
        self.socket = socket.create_connection((options["host"], options["port"]))
        self.reader, self.client = hiredis.Reader(), redis.asyncio.Redis.from_url(url)
        atexit.register(self.socket.close)
        self.ask(("AUTH", options["password"]))

    def ask(self, *commands):
        """The last one's reply."""
        self.socket.sendall(b"".join(map(hiredis.pack_command, commands)))
        for _ in commands:
            while (reply := self.reader.gets()) is False:
                self.reader.feed(self.socket.recv(1 << 16))
        if isinstance(reply, hiredis.ReplyError):
            unknown = str(reply).startswith("NOSCRIPT")
            return (redis.exceptions.NoScriptError if unknown else redis.ResponseError)(str(reply))
        return reply


_wire = cache(Wire)


class World:
    def __init__(self, seed, address, mutation=None):
        self.chance, self.address, self.mutation = random.Random(seed), address, mutation
        self.loop, self.processes, self.named = VirtualLoop(), {}, {}
        self.rate = self.chance.choice([0.005, 0.02, 0.05])
        self.faults, self.violations, self.scripts, self.sources = Counter(), [], {}, {}
        self.wire, self.clock = _wire(address.url), None
        self.meddle = None  # Awaited just before each of the actors' scripts.
        self.skew = 0  # Seconds by which a process's clock may be wrong.
        self.knows_scripts = True  # Or else Redis has just started, and clients have to load them.

    @contextlib.contextmanager
    def installed(self):
        names = random.Random(0)
        with contextlib.ExitStack() as stack:
            for target, stand_in in {
                "time.time": self._time,
                "time.monotonic": self.loop.time,
                "random.uniform": self.chance.uniform,
                "secrets.token_hex": lambda size: names.randbytes(size).hex(),
                "callsheet.store.redis.connection._script": self._script,
                "callsheet.store.redis.primary.Redis.from_url": lambda *_, **__: self.wire.client,
                "callsheet.store.store.Signals": lambda _: NoSignals(),
                "callsheet.store.tools.intents._machine": str,
                "callsheet.store.tools.intents._birth": str,
                "callsheet.tools.function.in_thread": lambda function: asyncio.sleep(0, function()),
                "callsheet.tools.threads.ToolLoops.run": lambda _, function: function(),
            }.items():
                stack.enter_context(mock.patch(target, stand_in))
            yield

    def _time(self):
        return EPOCH + self.loop.now + (process.skew if (process := _current.get()) else 0)

    @property
    def unsettled(self):
        """Seconds for which an attempt that is still alive could yet do harm."""
        alive = [each for each in self.processes.values() if not each.dead]
        stalled = max(each.stalled_until for each in alive) - self.loop.now if alive else 0
        writing = any(vars(each.mailbox._handler).get("_writes") for each in alive)
        return max(0, stalled) + 15 if stalled > 0 or writing else 1

    def _script(self, name, format):
        sha, source = _script_in_virtual_time(name, format, self.mutation)
        self.scripts[sha], self.sources[sha] = name, source
        return sha, source

    def play(self, main):
        """Run `main` to its end, on an empty store. An error in the log is a violation."""
        log, errors = logging.getLogger("callsheet"), Errors(self.violations)
        log.addHandler(errors)
        if len(_DEFINITIONS) > 200:
            _DEFINITIONS.clear()
        try:
            with self.installed(), asyncio.Runner(loop_factory=lambda: self.loop) as runner:
                if keys := self.ask_redis("KEYS", "callsheet:{simulated:*"):
                    self.ask_redis("DEL", *keys)
                runner.run(main())
                for process in self.processes.values():
                    process.dead = True
        finally:
            log.removeHandler(errors)

    def staff(self, compiled, model):
        """Start the actors, each in a process that can be lost."""
        if self.chance.random() < 0.1:
            self.knows_scripts = False
            self.ask_redis("SCRIPT", "FLUSH")
        for crew in (each for top in compiled.crews.values() for each in top.family):
            if crew.digest not in _DEFINITIONS:
                _DEFINITIONS[crew.digest] = Definition.from_text(crew.text)
        sizes = {"planner": 1, "executor": 2, "auditor": 1}

        def runner(store):
            pools = {
                k: Pool([self.link(f"{k}{n}") for n in range(size)]) for k, size in sizes.items()
            }
            (made := Runner(store, pools)).work_the_queue(2)
            return made

        makers = {
            "planner": lambda store: Planner(store, compiled.settings.models, {"default": model}),
            "auditor": Auditor,
            "executor": lambda store: ToolExecutor(store, compiled),
            "runner": runner,
        }
        for kind, size in (sizes | {"runner": 2}).items():
            for number in range(size):
                Process(self, f"{kind}{number}", makers[kind])

    async def point(self, name, process=None):
        """A named place where a process may crash or stall. True if a message is lost there."""
        if not (process := process or _current.get()):
            return False
        await process.gate()
        risk = self.rate * (8 if name.startswith("tool") else 0.2 if ":claim" in name else 1)
        if self.loop.now > CALM_AFTER or self.chance.random() > risk:
            return False
        fault = self.chance.choice(["crash", "stall", "loss"])
        self.faults[name, fault] += 1
        if fault == "crash":
            process.crash()
        elif fault == "stall":
            process.stalled_until = self.loop.now + self.chance.uniform(1, 20)
        await process.gate()
        return fault == "loss"

    def ask_redis(self, *command):
        before, self.clock = self.clock, int((EPOCH + self.loop.now) * 1e6)
        reply = self.wire.ask(*[("SET", "clock", self.clock)] * (before != self.clock), command)
        if isinstance(reply, redis.exceptions.NoScriptError) and self.knows_scripts:
            return self.wire.ask(("SCRIPT", "LOAD", self.sources[command[1]]), command)
        return reply

    def store(self, process=None):
        store = Store(self.address, patience=float("inf"))

        async def exchange(commands):
            if not process:
                return [self.ask_redis(*command) for command in commands]
            replies = []
            for command in commands:
                name = self._point_name(command)
                if name and await self.point(f"before:{name}", process):
                    raise redis.ConnectionError
                if self.meddle and name:
                    await self.meddle(name, command)
                replies.append(self._watched(command))
                if name and await self.point(f"after:{name}", process):
                    raise redis.ConnectionError  # So the whole batch is sent a second time.
            return replies

        async def is_dead(name):
            return name in self.processes and self.processes[name].dead

        store.connection._exchange, store.intents._is_dead = exchange, is_dead
        if process:
            store.catalog._definitions = _DEFINITIONS
        store.intents.process = process and process.id
        return store

    def _point_name(self, command):
        name = self.scripts.get(command[1]) if command[0] == "EVALSHA" else None
        if name == "append":
            records = [x for x in command if isinstance(x, bytes) and x[64:].startswith(b'{"seq"')]
            return f"append:{_EVENT.search(records[-1])[1].decode()}" if records else name
        return name

    def _watched(self, command):
        """Run a command, and see for ourselves that a superseded epoch achieves nothing."""
        if command[0] != "EVALSHA" or self.scripts[command[1]] not in ("append", "begin"):
            return self.ask_redis(*command)
        key = f"{command[3]}run:{command[4]}"
        if self.ask_redis("HGET", f"{key}:state", "epoch") == str(command[5]).encode():
            return self.ask_redis(*command)

        def stored():
            return self.ask_redis("LLEN", f"{key}:journal"), self.ask_redis(
                "HGETALL", f"{key}:intents"
            )

        before, reply = stored(), self.ask_redis(*command)
        if stored() != before:
            self.violations.append(f"a superseded runner got through {self.scripts[command[1]]}")
        return reply

    def link(self, name):
        async def deliver(data):
            target = self.named[name]
            await asyncio.sleep(self.chance.uniform(0, 0.01))
            if target.dead:
                raise ConnectionError

            async def receive():
                if await self.point(f"request:{name[:-1]}"):
                    return None
                reply = await target.mailbox.exchange(data)
                return None if await self.point(f"reply:{name[:-1]}") else reply

            work = target.context.run(asyncio.create_task, receive())
            await asyncio.wait([work])
            await _current.get().gate()
            if work.cancelled() or work.result() is None:
                raise ConnectionError  # So the pool sends a duplicate, perhaps to another actor.
            return work.result()

        return BatchingLink(deliver)
