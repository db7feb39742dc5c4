"""`make bench-quantizing`."""
