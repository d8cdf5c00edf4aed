"""Steps that refine a model: its poses, intrinsics, tracks or coordinate frame."""
