"""Devices: where tensors live, and how kernels reach them."""
