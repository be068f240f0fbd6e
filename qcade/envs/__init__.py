"""From what a user hands over to a `Task`: finding it, trying it out, and making copies of it."""
