"""From verified matches to poses: correspondences, registration, incremental and global models, reconnection."""
