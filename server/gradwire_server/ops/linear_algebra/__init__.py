"""Linear systems, inverses, Cholesky factors and logarithms of determinants."""
