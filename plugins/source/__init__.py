"""Steps that list a scene's views."""
