"""Steps that make verified local models."""
