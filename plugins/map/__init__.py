"""Steps that go straight from candidate pairs to poses and tracks, without local models."""
