"""Every op that is a formula, and the casts."""
