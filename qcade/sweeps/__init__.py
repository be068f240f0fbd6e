"""Sweeps: many runs that are planned together, and then trained in local processes or on Ray."""
