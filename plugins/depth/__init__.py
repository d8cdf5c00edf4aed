"""Depth tools, which give a view's dense depth map."""
