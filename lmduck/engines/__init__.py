"""Where SQL runs: DuckDB, PostgreSQL or Spark."""
