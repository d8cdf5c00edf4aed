"""A finished scene as exports and messages need it."""
