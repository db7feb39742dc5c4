"""Reads ONNX files into expressions, and publishes their functions."""
