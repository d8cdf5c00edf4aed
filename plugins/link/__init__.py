"""Steps that find more edges and views."""
