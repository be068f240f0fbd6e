"""A game in a window: an agent plays it, or you do."""
