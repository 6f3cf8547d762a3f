"""The real gateway over real HTTP, with the real actors in this process and no Ray."""

import contextlib

from callsheet import Client
from callsheet.actors.runner import Runner
from callsheet.api.loop import LoopThread
from callsheet.contracts.access import RIGHTS, Grant
from callsheet.serve.gateway.server import HttpServer
from callsheet.serve.ports import listener
from callsheet.store.store import Store
from callsheet.testing.runtime import in_process_pools, scratch_address


class Service(LoopThread):
    def __init__(self, compiled, model, address=None, working=True, hears=("run.waiting",)):
        super().__init__()
        self.hears = hears
        self.address, self.model = address or scratch_address(), model
        self.enter(self._serving(compiled, working))
        self.admin = self.key("root", rights=list(RIGHTS))

    @contextlib.asynccontextmanager
    async def _serving(self, compiled, working):
        async with (
            Store(self.address) as self.store,
            in_process_pools(self.store, compiled, self.model) as pools,
        ):
            self.runner = Runner(self.store, pools, self.hears, compiled.settings.models)
            if working:
                self.runner.work_the_queue(1000)
            listening = listener("127.0.0.1", 0, shared=False)
            self.url = f"http://127.0.0.1:{listening.getsockname()[1]}"
            server = HttpServer(self.store, compiled, None, listening, drain_seconds=1)
            self.closing = server.closing
            yield
            await server.close()
            await self.runner.close()

    def key(self, name, **grant):
        taken = {key.name for key in self.call(self.store.api_keys.list_keys())}
        name = name if name not in taken else f"{name}-{len(taken)}"
        return self.call(self.store.api_keys.create_key(Grant(name=name, **grant))).secret

    def client(self, name=None, **grant):
        key = self.key(name, **grant) if name else self.admin
        return self.exits.enter_context(Client(self.url, key, patience=0))
