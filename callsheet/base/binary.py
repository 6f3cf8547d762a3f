"""Bytes in a tool's result. A journal and a prompt hold only their description."""

import hashlib
from dataclasses import dataclass, field

from callsheet.base.values import Json, JsonObject, map_leaves, shorten

MAX_BINARY_BYTES = 20_000_000


@dataclass(frozen=True)
class Binary:
    """An image, a sound or another file."""

    data: bytes = field(repr=False)
    media_type: str = "application/octet-stream"
    name: str | None = None

    def description(self) -> JsonObject:
        return {
            "file": self.name and shorten(self.name, 255),
            "media_type": shorten(self.media_type, 255),
            "bytes": len(self.data),
            "sha256": hashlib.sha256(self.data).hexdigest(),
        }


def described(result: Json) -> Json:
    """`result` as plain JSON, with a description in place of each `Binary`."""
    return map_leaves(result, lambda leaf: leaf.description() if isinstance(leaf, Binary) else leaf)
