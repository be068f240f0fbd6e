"""Learning from a log, with no environment: cloning, conservative Q-learning, and its value estimate."""
