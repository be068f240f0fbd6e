"""Starting, resuming, opening and scoring a run."""
