"""Working with local models: their depth grids, scale, alignment, covisibility and motion averaging."""
