"""What a captured graph needs besides its steps' own kernels. It has no ops."""
