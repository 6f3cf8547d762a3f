"""A project's keys in Redis as JSON, with a line for each event. Bytes are read as Latin-1."""

import json
import re

_READ = {
    "string": ("GET",),
    "list": ("LRANGE", 0, -1),
    "set": ("SMEMBERS",),
    "hash": ("HGETALL",),
    "zset": ("ZRANGE", 0, -1, "WITHSCORES"),
}
_WRITE = {"string": "SET", "list": "RPUSH", "set": "SADD", "hash": "HSET", "zset": "ZADD"}
_ON_THE_SERVERS_CLOCK = re.compile(r"\}:(leases|ended|outbox|talks:.*)$")


async def dump(store, file, behind):
    """`behind` is by how many seconds the writer's clock was set back. Redis's is made to match."""
    redis, prefix, found = store.connection, f"callsheet:{{{store.keys.project}:", {}
    for key in sorted(each.decode() for each in await redis.command("KEYS", f"{prefix}*")):
        kind = (await redis.command("TYPE", key)).decode()
        stored = await redis.command(_READ[kind][0], key, *_READ[kind][1:])
        value = [each.decode("latin-1") for each in ([stored] if kind == "string" else stored)]
        if kind in ("hash", "zset"):
            value = dict(zip(value[::2], value[1::2], strict=True))
        if _ON_THE_SERVERS_CLOCK.search(key):
            value = {name: str(int(float(at) - behind * 1000)) for name, at in value.items()}
        ttl = await redis.command("TTL", key)
        found["{" + key.removeprefix(prefix)] = {kind: value} | ({"ttl": ttl} if ttl > 0 else {})
    file.write_text(json.dumps(found, indent=1) + "\n")


async def restore(store, file):
    """Under the store's own project. A key has as long to live as it had when it was dumped."""
    commands = []
    for name, stored in json.loads(file.read_text()).items():
        key, ttl = f"callsheet:{{{store.keys.project}:{name[1:]}", stored.pop("ttl", None)
        ((kind, value),) = stored.items()
        if isinstance(value, dict):
            value = [
                each for pair in value.items() for each in pair[:: -1 if kind == "zset" else 1]
            ]
        commands.append((_WRITE[kind], key, *(each.encode("latin-1") for each in value)))
        commands += [("EXPIRE", key, ttl)] if ttl else []
    await store.connection.apart(*commands)
