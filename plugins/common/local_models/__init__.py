"""Working with local models: their depth grids, covisibility, and motion averaging."""
