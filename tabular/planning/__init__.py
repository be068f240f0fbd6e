"""Computes optimal values and policies of a known model by dynamic programming."""
