"""Quicker ways to the same values. They wrap the algorithm, which does not know of them."""
