"""What a client and a server must agree on about keyed tables. docs/keyed-tables.md has it all."""

import math

import ml_dtypes
import numpy as np

from gradwire._shared.declarations.optimizers import STATE_SUFFIXES, STEP
from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import FLOATS, INT64, Array, DType, dtype_names
from gradwire.v1.state_pb2 import TableSettings

# On the wire, the first dimension of a keyed table.
ANY_KEY = -1
MOST_ROWS = 2**31 - 1
MOST_SHARDS = 4096
WIDEST_ROW = 1 << 16

# A file holds a table as its rows, and beside them these tensors with an entry for each.
KEYS, UPDATED = "/keys", "/updated"
STEP_SUFFIXES = tuple(x for x in STATE_SUFFIXES if x.endswith(f"/{STEP.name}"))
COLUMN_SUFFIXES = tuple(x for x in STATE_SUFFIXES if x not in STEP_SUFFIXES)
PART_SUFFIXES = (KEYS, UPDATED, *COLUMN_SUFFIXES)

# SplitMix64's. Stored tables depend on them, so they never change.
GAMMA = 0x9E3779B97F4A7C15
MIX_ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)


def mixed(numbers: Array) -> Array:
    """SplitMix64's finalizer, of a vector of int64 or uint64."""
    bits = numbers.astype(np.uint64)
    for shift, factor in MIX_ROUNDS:
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits


def shard_of(keys: Array, shards: int) -> Array:
    bits, count = mixed(keys), np.uint64(shards)
    # NumPy divides by one number far faster than it takes a remainder.
    bits -= bits // count * count
    return bits.view(INT64)


def shard_words(settings: TableSettings) -> str:
    return f"shard {settings.shard} of {settings.shards}" if settings.shards > 1 else "all of it"


def shared_settings(settings: TableSettings) -> dict[str, object]:
    """Those that a caller chooses, and that every shard has alike."""
    return {name: getattr(settings, name) for name in ("init_std", "seed", "max_rows")}


def rows_allowed(settings: TableSettings) -> int:
    """For one shard."""
    return -(-settings.max_rows // settings.shards) or MOST_ROWS


def split_name(name: str) -> tuple[str, str]:
    """The table of which this would be a part, and the suffix, which is empty for the rows."""
    suffix = next((x for x in PART_SUFFIXES if name.endswith(x)), "")
    return name.removesuffix(suffix), suffix


def require_settings(label: str, settings: TableSettings, dtype: DType, dim: int) -> None:
    require(dtype in FLOATS, f"{label}: dtype", dtype.name, dtype_names(FLOATS))
    require(0 < dim <= WIDEST_ROW, f"{label}: dim", dim, f"1 to {WIDEST_ROW}")
    limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    most, std = float(limits.max) / 4, settings.init_std
    require(0 <= std <= most, f"{label}: init_std", std, f"a number from 0 to {most:.3g}")
    shard, shards = settings.shard, settings.shards
    require(0 < shards <= MOST_SHARDS, f"{label}: shards", shards, f"1 to {MOST_SHARDS}")
    require(shard < shards, f"{label}: shard", shard, f"one below {shards}")
    fits = rows_allowed(settings) <= MOST_ROWS
    require(fits, f"{label}: max_rows", settings.max_rows, f"at most {MOST_ROWS} for each server")
    for suffix, value in settings.first_state.items():
        is_state = suffix in COLUMN_SUFFIXES and math.isfinite(value)
        require(is_state, f"{label}: first_state", {suffix: value}, "a number for a kind of state")
