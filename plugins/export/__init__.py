"""Steps that write files."""
