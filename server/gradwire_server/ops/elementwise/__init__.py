"""Every op that is a formula, and Cast."""
