"""Defines finite Markov decision processes (models), and reads them from arrays, files and Gymnasium."""
