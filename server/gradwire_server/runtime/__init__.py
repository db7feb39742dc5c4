"""One call, from admission to commit."""
