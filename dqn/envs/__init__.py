"""Steps many copies of an environment at once for the learners with networks, and provides the Atari games."""
