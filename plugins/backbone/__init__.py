"""Tools that reconstruct a group."""
