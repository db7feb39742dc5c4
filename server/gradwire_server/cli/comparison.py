"""The verdict of `gradwire run --expect`."""

from collections.abc import Sequence
from typing import NamedTuple

import click
import numpy as np

from gradwire._shared.tensors import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FLOATS, Array
from gradwire_server.cli import array_files

# Room for another order of summing, and for two steps of a 16-bit float.
_TOLERANCES = {FLOAT64: 1e-12, FLOAT32: 1e-4, FLOAT16: 2e-3, BFLOAT16: 1.6e-2}


class Verdict(NamedTuple):
    matches: bool
    account: str


def read_expected(text: str, outputs: Sequence[str]) -> dict[str, Array]:
    """By output. A single array under any other name stands for the first."""
    source = array_files.source_of(text)
    if source is None:
        raise click.UsageError(f"--expect is {text!r}, expected a {array_files.FORMATS} file")
    arrays = array_files.read("--expect", source, only_one=False)
    if strangers := [name for name in arrays if name not in outputs]:
        if len(arrays) > 1:
            raise click.UsageError(
                f"--expect holds {strangers[0]!r}, expected only arrays named "
                f"{', '.join(outputs)}; FILE:NAME takes one"
            )
        arrays = {outputs[0]: arrays[strangers[0]]}
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf" and array.dtype != BFLOAT16:
            raise click.UsageError(f"--expect has {name} as {array.dtype.name}, expected numbers")
    return arrays


def compare(ours: Array, theirs: Array, rtol: float | None, atol: float | None) -> Verdict:
    """Each value must lie within atol + rtol * |ours| of ours. NaN equals NaN."""
    if ours.shape != theirs.shape:
        return Verdict(False, f"the file has shape {list(theirs.shape)}, not {list(ours.shape)}")
    if ours.size == 0:
        return Verdict(True, "both are empty")
    a, b = (np.atleast_1d(x).astype(FLOAT64) for x in (ours, theirs))
    is_float = ours.dtype in FLOATS
    if rtol is None:
        rtol = _TOLERANCES[ours.dtype] if is_float and atol is None else 0.0
        # A sum whose terms cancel is only as exact as its largest terms.
        atol = rtol * np.abs(a[np.isfinite(a)]).max(initial=0) / 10 if atol is None else atol
    atol = atol or 0.0
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
        errors[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
        if not is_float:
            # Past 2^53, float64 hides a difference.
            errors = np.maximum(errors, (errors == 0) & (ours != theirs))
        wrong = (errors > atol + rtol * np.abs(a)) | np.isinf(errors)
    place = tuple(map(int, np.unravel_index(errors.argmax(), ours.shape)))
    account = (
        f"largest error {errors.max():.3g} at {list(place)}, where gradwire has "
        f"{ours[place]!s} and the file {theirs[place]!s}; {wrong.sum()} of {ours.size} values "
        f"are past rtol {rtol:.3g} and atol {atol:.3g}"
    )
    return Verdict(not wrong.any(), account)
