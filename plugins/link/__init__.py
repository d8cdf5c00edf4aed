"""Steps that add edges and register more views after a merge."""
