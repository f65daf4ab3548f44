"""Statistics on NumPy arrays. Nothing here imports DuckDB or Ibis."""
