CREATE TABLE customers (id bigint PRIMARY KEY, name text NOT NULL, profile jsonb);
CREATE TABLE orders (id bigint PRIMARY KEY, customer bigint, total numeric(12, 2), placed timestamptz DEFAULT now());

-- With this, the log has the large values that an update leaves alone.
ALTER TABLE customers REPLICA IDENTITY FULL;
