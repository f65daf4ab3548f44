"""Results as text, files, plots and a report."""
