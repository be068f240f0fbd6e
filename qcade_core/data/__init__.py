"""Reads, checks and writes logs of experience, for learning without an environment."""
