"""Quicker ways to compute the same values: modules with their own kernels, CUDA graphs, bfloat16 and threads."""
