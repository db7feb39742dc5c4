"""A framework's private part that has gone is named, with the framework's version."""

import numpy as np
import pytest

from gradwire._adapters.private_parts import find, require_locals


def outer(x):
    def inner(y):
        return x + y

    return inner


@pytest.mark.parametrize("path", ["numpy:linalg._gone", "numpy._gone:part"])
def test_a_missing_part_is_named(path):
    assert find("numpy:linalg.norm") is np.linalg.norm
    with pytest.raises(ImportError, match=rf"_gone.*, which numpy {np.__version__} lacks"):
        find(path)


def test_a_renamed_local_is_named():
    require_locals(f"{__name__}:outer", "x", "inner", "y")
    with pytest.raises(ImportError, match=r"needs z in .*\.outer"):
        require_locals(f"{__name__}:outer", "x", "z")
