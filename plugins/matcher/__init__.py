"""Tools that match keypoints."""
