import contextlib
import gc
import os
import signal
import time
from dataclasses import replace

import pytest
from hypothesis import settings
from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from callsheet.actors import mailbox
from callsheet.actors.direct import DirectLink
from callsheet.contracts.messages import Request
from callsheet.roles.settings import Service as Limits
from callsheet.serve.cluster import local_ray, prepare_environment
from callsheet.store.store import Store
from callsheet.testing import Runtime, ScriptedModel
from callsheet.testing.runtime import scratch_address
from tests.bank import Bank
from tests.desk import Shop
from tests.model_server import ModelServer
from tests.served import Service

prepare_environment()
for name in [name for name in os.environ if name.startswith("CALLSHEET_")]:
    del os.environ[name]
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
_REQUESTS = TypeAdapter(Request)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that start Ray share one worker. They take longest, so they come first."""
    items.sort(key=lambda item: not item.get_closest_marker("ray"))
    for item in items:
        if item.get_closest_marker("ray"):
            item.add_marker(pytest.mark.xdist_group("ray"))


def pytest_collection_finish():
    """Scanning all the imported modules for garbage would take a tenth of the tests' time."""
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)


@pytest.fixture(autouse=True)
def _transports_agree(monkeypatch):
    """Whatever passes by a direct call has to be the same after a trip to another process."""
    ask, changed = DirectLink.ask, []

    def check(kinds, message):
        if kinds.validate_python(from_json(to_json(message))) != message:
            changed.append(message)
        return message

    async def checked(link, request):
        return check(mailbox._replies, await ask(link, check(_REQUESTS, request)))

    monkeypatch.setattr(DirectLink, "ask", checked)
    yield
    assert not changed


@pytest.fixture(autouse=True)
def _signals():
    """A command that ran in this process leaves them ignored, which its children would inherit."""
    before = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    yield
    for number, handler in before.items():
        if handler is not None:
            signal.signal(number, handler)


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def away(monkeypatch):
    """Moves this process's clock on by some seconds."""

    def away(seconds):
        real = time.time
        monkeypatch.setattr(time, "time", lambda: real() + seconds)

    return away


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def start():
    """Start a runtime for a project, with a model or with the lines of a script."""
    with contextlib.ExitStack() as stack:

        def start(project, *lines, model=None, **options):
            model = model or ScriptedModel(*lines, **options)
            runtime = stack.enter_context(Runtime(project, model))
            runtime.model = model
            return runtime

        yield start


@pytest.fixture
def server():
    with contextlib.closing(ModelServer()) as server:
        yield server


@pytest.fixture
def address():
    return scratch_address()


@pytest.fixture
async def store(address):
    async with Store(address) as store:
        yield store


@pytest.fixture(scope="session")
def cluster():
    """One Ray cluster for all the tests that need one in this process."""
    with local_ray():
        yield


@pytest.fixture
def serve():
    """Start a service for a project, with the lines of a script and any `service` settings."""
    with contextlib.ExitStack() as stack:

        def serve(project, *lines, model=None, limits=None, **options):
            compiled = project.compiled
            settings = compiled.settings.model_copy(update={"service": Limits(**limits or {})})
            service = Service(
                replace(compiled, settings=settings), model or ScriptedModel(*lines), **options
            )
            return stack.enter_context(contextlib.closing(service))

        yield serve
