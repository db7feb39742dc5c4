"""Keyed tables. A call copies the rows of its keys into a plain tensor, for the usual kernels."""
