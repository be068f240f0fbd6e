"""Learners that use a log and no environment: behaviour cloning and conservative Q-learning."""
