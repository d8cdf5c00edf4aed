"""Steps that flag unreliable views and give the verdict on the finished model."""
