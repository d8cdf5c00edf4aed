"""Steps that propose neighbours."""
