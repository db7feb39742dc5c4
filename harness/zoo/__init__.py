"""Tiny forms of real architectures in PyTorch, and their ONNX exports."""
