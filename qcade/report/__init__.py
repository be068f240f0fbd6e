"""Compares runs: groups them by what they share, and shows the groups as text, JSON and a web page."""
