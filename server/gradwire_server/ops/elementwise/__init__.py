"""Every op that is a formula, the casts, and the generator of kernels for graphs of formulas."""
