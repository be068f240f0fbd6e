"""Films a policy as it plays, as GIF or MP4."""
