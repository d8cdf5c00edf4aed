"""Steps that split the views into groups and reconstruct a verified local model of each."""
