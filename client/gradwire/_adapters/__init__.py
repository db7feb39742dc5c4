"""What the adapters for PyTorch, JAX and TensorFlow share."""
