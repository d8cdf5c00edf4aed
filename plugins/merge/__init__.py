"""Steps that join local models."""
