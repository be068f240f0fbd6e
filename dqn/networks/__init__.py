"""The network and its parts: preprocessing, a torso and a head."""
