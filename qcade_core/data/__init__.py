"""Logged experience: the dataset that learners read, and the files that it is kept in."""
