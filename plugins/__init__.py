"""The built-in stages: one folder a kind, and `common` for the routines that several share."""
