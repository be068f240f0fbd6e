"""Estimates what a policy would earn from a log of other decisions (off-policy evaluation), without torch."""
