"""Steps that improve a model."""
