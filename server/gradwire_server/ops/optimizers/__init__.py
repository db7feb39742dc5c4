"""The optimizers: each is one pass, in place, over a whole tensor or over chosen rows."""
