"""Read and write COLMAP models and PLY point clouds."""
