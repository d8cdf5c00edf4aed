"""Steps that gather tracks."""
