"""Messages to programs, and results to messages."""
