"""Decisions on intrinsics from an adjusted model: each camera's model, and which views share a camera."""
