"""Maths on arrays: poses, cameras, triangulation, averaging and least squares. Knows no Scene."""
