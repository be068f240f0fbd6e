"""Deep Q-learning: one loop and one agent, whose variants are settings."""
