"""AddN."""
