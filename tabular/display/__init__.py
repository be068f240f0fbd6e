"""Values and policies as text and pictures. It is given arrays and names, and knows no model."""
