"""The built-in stages, in one package for each kind. `builtin` registers them, and `common` has what they share."""
