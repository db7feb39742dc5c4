"""What the passes `recompute` and `fuse` know of steps, and of groups of them."""
