"""Learns tables of Q-values from experience."""
