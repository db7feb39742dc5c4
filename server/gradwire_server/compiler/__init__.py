"""A program, and the passes that make it ready to run."""
