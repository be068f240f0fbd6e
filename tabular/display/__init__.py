"""Models and solutions as text and pictures."""
