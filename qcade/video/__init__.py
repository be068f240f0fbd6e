"""A policy at play, as GIF or MP4."""
