"""Random programs give the same with every pass as with none. `make fuzz` runs many more."""

import os

import numpy as np
import pytest

from tests.compiler.random_programs import RandomProgram
from tests.reference import TOLERANCE

_MORE = int(os.environ.get("FUZZ_PROGRAMS", 0))
_FIRST = int(os.environ.get("FUZZ_SEED", 0))
# The emulator runs a GPU's threads one by one, and a few of its blocks hold the second.
_LARGE, _LARGE_EMULATED = (9, 70, 130), (2, 19, 70)
# Sizes that are alike, that differ, that are 1 or empty, and that pass a vector or a slice.
_SIZES = [(5, 5, 5), (3, 7, 20), (2, 1, 33), (0, 3, 4), _LARGE, (4, 6, 1), (2, 17, 16)]


def outcome(client, seed, sizes, is_exact, values_seed):
    program = RandomProgram(client, seed, sizes, is_exact=is_exact, values_seed=values_seed)
    fetched, _ = client.run(program.results())
    return program, [*fetched, *client.run(program.variables)]


@pytest.mark.parametrize("is_exact", [True, False], ids=["bit for bit", "with sums"])
def test_the_passes_change_no_result(compiled, plain, device, is_exact):
    # Each kernel of the emulated GPU takes g++ about a second.
    for seed in range(_FIRST, _FIRST + (_MORE or (14 if device == "cpu" else 3))):
        # Other sizes may reuse the passes' work, and a size's second and third calls are replayed.
        last = _SIZES[(3 * seed + 1) % len(_SIZES)]
        for turn, sizes in enumerate([_SIZES[seed % len(_SIZES)], last, last, last]):
            if sizes == _LARGE and device in ("emulated", "sanitized"):
                sizes = _LARGE_EMULATED
            program, came = outcome(compiled, seed, sizes, is_exact, turn)
            _, right = outcome(plain, seed, sizes, is_exact, turn)
            dtype = program.dtype
            if not is_exact:
                # Training magnifies a sum's rounding, so the next call starts from equal values.
                pairs = zip(program.variables[::-1], right[::-1], strict=False)
                compiled.run([variable.assign(value) for variable, value in pairs])
            for a, b in zip(came, right, strict=True):
                note = f"seed {seed}, sizes {sizes}, call {turn}"
                assert (a.dtype, a.shape) == (b.dtype, b.shape), note
                a, b = a.astype(float), b.astype(float)
                if is_exact:
                    np.testing.assert_array_equal(a, b, note)
                    np.testing.assert_array_equal(
                        np.signbit(a[a == 0]), np.signbit(b[b == 0]), note
                    )
                else:
                    allowed = 4 * TOLERANCE[dtype.name] * np.abs(b[np.isfinite(b)]).max(initial=1)
                    np.testing.assert_allclose(a, b, 0, allowed, err_msg=note)
