CREATE TABLE customers (email TEXT PRIMARY KEY COLLATE NOCASE, postcode TEXT, name TEXT);
CREATE TABLE products (
    sku TEXT PRIMARY KEY, name TEXT, kind TEXT, price REAL, stock INTEGER, final_sale INTEGER
);
CREATE TABLE orders (order_id TEXT PRIMARY KEY, email TEXT, status TEXT, address TEXT);
CREATE TABLE items (order_id TEXT, sku TEXT, state TEXT);
CREATE TABLE refunds (id INTEGER PRIMARY KEY, order_id TEXT, amount REAL);

INSERT INTO customers VALUES
    ('ada@example.com', 'LS14AP', 'Ada'),
    ('ben@example.com', 'YO17HH', 'Ben');
INSERT INTO products VALUES
    ('MUG-11', 'mug', 'blue', 12.50, 40, 0),
    ('MUG-12', 'mug', 'green', 12.50, 8, 0),
    ('MUG-13', 'mug', 'red', 12.50, 0, 0),
    ('KET-21', 'kettle', 'steel', 48.00, 5, 0),
    ('KET-22', 'kettle', 'black', 48.00, 3, 0),
    ('TOW-31', 'tea towel', 'striped', 4.00, 90, 1);
INSERT INTO orders VALUES
    ('ORD-1001', 'ada@example.com', 'delivered', '12 Elm Street, Leeds'),
    ('ORD-1002', 'ada@example.com', 'pending', '12 Elm Street, Leeds'),
    ('ORD-1003', 'ada@example.com', 'shipped', '12 Elm Street, Leeds'),
    ('ORD-2001', 'ben@example.com', 'pending', '7 Mill Lane, York'),
    ('ORD-2002', 'ben@example.com', 'delivered', '7 Mill Lane, York');
INSERT INTO items VALUES
    ('ORD-1001', 'MUG-11', 'bought'),
    ('ORD-1001', 'KET-21', 'bought'),
    ('ORD-1001', 'TOW-31', 'bought'),
    ('ORD-1002', 'KET-22', 'bought'),
    ('ORD-1002', 'MUG-12', 'bought'),
    ('ORD-1003', 'MUG-12', 'bought'),
    ('ORD-2001', 'KET-21', 'bought'),
    ('ORD-2002', 'MUG-13', 'bought');
