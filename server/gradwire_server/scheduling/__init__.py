"""The memory budget, admission and the worker pool."""
