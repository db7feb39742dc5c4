"""Each pass takes a program and gives one with the same results. `compiler.py` has their order."""
