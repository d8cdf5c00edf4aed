"""Trackers: steps that add a named set of tracks to a scene whose views are registered."""
