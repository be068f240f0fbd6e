"""Exact answers for a known model."""
