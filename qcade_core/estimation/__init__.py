"""Estimates what a policy would earn from a log of other decisions. Needs no torch and no environment."""
