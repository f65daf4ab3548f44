"""Runs the steps in sql/ that turn typed inputs into each cell's rows."""
