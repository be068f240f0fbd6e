"""What a run keeps on disk, and writes that survive a crash."""
