"""Tells whether a run has learned and, if it has not, the likely cause. It works for every learner, without torch."""
