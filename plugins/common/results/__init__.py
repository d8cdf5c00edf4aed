"""Reading a finished scene, for exports and messages: its separate models, its errors, and why views are missing."""
