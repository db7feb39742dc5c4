"""NumPy's functions, methods and operators on expressions, composed of ops."""

# Importing these fills the table, and gives expressions their operators.
from gradwire._numpy import (  # noqa: F401
    calculus,
    creation,
    einsum,
    elementwise,
    indexing,
    joining,
    linalg,
    operators,
    products,
    reductions,
    shapes,
    sorting,
)
