"""Intrinsics: their first estimate, the camera model, and which views share a camera."""
