"""The shop: a SQLite database that is created, with a few orders, on first use."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

# On purpose, nothing here stops an order from being paid twice. The runtime alone does.
_SETUP = """
CREATE TABLE IF NOT EXISTS orders (order_id TEXT PRIMARY KEY, status TEXT, total REAL);
CREATE TABLE IF NOT EXISTS refunds (
    id INTEGER PRIMARY KEY, order_id TEXT, amount REAL, reason TEXT
);
INSERT OR IGNORE INTO orders VALUES
    ('ORD-12345678', 'delivered', 42.50),
    ('ORD-23456789', 'delivered', 120.00),
    ('ORD-34567890', 'cancelled', 18.00);
"""


@contextlib.contextmanager
def open_shop() -> Iterator[sqlite3.Connection]:
    """One transaction. The file lies beside the journals, so deleting `.callsheet` resets both."""
    path = Path(os.environ.get("SHOP_DB") or Path(__file__).parent / ".callsheet" / "shop.db")
    path.parent.mkdir(exist_ok=True)
    with contextlib.closing(sqlite3.connect(path, timeout=10)) as shop:
        shop.executescript(_SETUP)
        with shop:
            yield shop
