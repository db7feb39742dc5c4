"""What an operator sees: metrics, probes and the log of calls."""
