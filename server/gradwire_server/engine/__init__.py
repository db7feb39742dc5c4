"""Runs programs within a memory budget, on a pool of workers. It knows nothing of gRPC."""
