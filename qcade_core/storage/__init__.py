"""Reads and writes the files of a run: its settings, curves, checkpoints and summary."""
