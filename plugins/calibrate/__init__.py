"""Steps that calibrate the cameras."""
