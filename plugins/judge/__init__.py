"""Tools that tell true pairs from look-alikes."""
