"""Finite MDPs, and the ways to make one."""
