"""Compares runs over their seeds, as figures, tables and a web page."""
