"""Learning a table from experience."""
