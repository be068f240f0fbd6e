"""Turns the environment that a user passes into a `Task`: finds it, checks it, and makes copies of it."""
