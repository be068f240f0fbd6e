"""Shows a game in a window, where either an agent or the user plays it."""
