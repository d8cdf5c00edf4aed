"""Steps that build the view graph."""
