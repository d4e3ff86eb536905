"""Model kinds, and the evaluator, journal and backends that run them."""
