"""From files, tables and frames to one typed relation for each input."""
