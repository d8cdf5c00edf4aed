"""Steps that judge the finished model."""
