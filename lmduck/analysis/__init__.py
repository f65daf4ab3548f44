"""From evaluable rows to result tables, one cell at a time."""
