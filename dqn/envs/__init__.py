"""Environments side by side, and the Atari games."""
