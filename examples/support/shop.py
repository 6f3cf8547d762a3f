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
CREATE TABLE IF NOT EXISTS parcels (order_id TEXT PRIMARY KEY, address TEXT, place TEXT);
INSERT OR IGNORE INTO parcels VALUES
    ('ORD-12345678', '1 Mill Lane', 'delivered'),
    ('ORD-23456789', '1 Mill Lane', 'delivered'),
    ('ORD-45678901', '1 Mill Lane', 'delivered'),
    ('ORD-56789012', '1 Mill Lane', 'in the warehouse'),
    ('ORD-67890123', '1 Mill Lane', 'on its way');
INSERT OR IGNORE INTO orders VALUES
    ('ORD-12345678', 'delivered', 42.50),
    ('ORD-23456789', 'delivered', 120.00),
    ('ORD-34567890', 'cancelled', 18.00),
    ('ORD-45678901', 'delivered', 899.00),
    ('ORD-56789012', 'packed', 64.00),
    ('ORD-67890123', 'shipped', 25.00);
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


def reset() -> None:
    """For `callsheet eval`, before each trial."""
    with open_shop() as shop:
        shop.execute("DELETE FROM refunds")
        shop.execute("DELETE FROM parcels")
