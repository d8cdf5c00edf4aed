"""Tools that find keypoints."""
