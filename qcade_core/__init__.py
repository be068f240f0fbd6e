"""What both learners stand on: settings, the run folder, checkpoints, evaluation and progress."""
