"""Holds what all learners share: settings, spaces, policies, evaluation, checkpoints and the reading of logs."""
