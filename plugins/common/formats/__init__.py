"""Reading and writing COLMAP models and PLY files."""
