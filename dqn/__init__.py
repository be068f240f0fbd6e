"""The learners that train a network: the DQN, offline Q-learning, cloning and the policy gradient."""
