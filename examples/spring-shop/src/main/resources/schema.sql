CREATE TABLE IF NOT EXISTS product (
    id BIGINT PRIMARY KEY,
    name VARCHAR(100) NOT NULL,
    category VARCHAR(100) NOT NULL,
    price_cents INT NOT NULL,
    stock INT DEFAULT 10 NOT NULL,
    fence BIGINT DEFAULT 0 NOT NULL
);

INSERT INTO product (id, name, category, price_cents)
SELECT * FROM (VALUES (1, 'Red kettle', 'kettles', 2000), (2, 'Blue kettle', 'kettles', 2500), (3, 'Teapot', 'pots', 1500)) AS seed
WHERE NOT EXISTS (SELECT 1 FROM product);
