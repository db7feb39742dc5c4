"""The CPU's memory and launches, and what its kernels are written with."""
