"""Steps that merge local models into global poses."""
