"""Steps that map straight from candidates."""
