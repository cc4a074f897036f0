"""What everything else rests on: primitives, operations, recorded functions, scopes and backends."""
