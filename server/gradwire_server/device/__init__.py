"""What every device offers, and what a kernel may ask of the runtime."""
