"""Tools that give dense depth."""
