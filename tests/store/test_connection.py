"""A command that cannot be sent fails, and leaves nobody waiting."""

import asyncio

import pytest

from callsheet import Unavailable
from callsheet.store.redis.connection import Connection


async def test_a_bad_argument_fails_only_its_own_command(store):
    sent = [store.connection.command("ECHO", each) for each in ("a", "\udcff", "b")]
    first, bad, last = await asyncio.wait_for(asyncio.gather(*sent, return_exceptions=True), 5)
    assert (first, type(bad), last) == (b"a", Unavailable, b"b")
    assert "not valid text" in str(bad)


async def test_a_url_with_an_unknown_option_is_refused(address):
    connection = Connection(f"{address.url}?colour=red")
    with pytest.raises(Unavailable, match="colour"):
        await asyncio.wait_for(connection.command("PING"), 5)
    await connection.close()
