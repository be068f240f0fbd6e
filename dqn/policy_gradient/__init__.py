"""The policy gradient: one learner, of which REINFORCE and PPO are presets."""
