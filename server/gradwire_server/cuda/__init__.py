"""A GPU's memory, streams and launches, and NVRTC."""
