"""Shows values and policies as text tables and plots. Takes arrays and names, and does not depend on models."""
