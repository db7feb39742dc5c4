"""What someone meant by a name that `gradwire.ops` lacks."""

import difflib
import re

from gradwire._graph import builders
from gradwire._numpy.table import FUNCTIONS

# Names from NumPy, PyTorch and TensorFlow's Python API that no spelling leads to their op.
_ELSEWHERE = {
    "absolute": "abs",
    "bmm": "batch_mat_mul_v2",
    "cat": "concat_v2",
    "concatenate": "concat_v2",
    "div": "real_div",
    "divide": "real_div",
    "mod": "floor_mod",
    "multiply": "mul",
    "negative": "neg",
    "permute": "transpose",
    "power": "pow",
    "stack": "pack",
    "subtract": "sub",
    "take": "gather_v2",
    "unsqueeze": "expand_dims",
}


def _plain(name: str) -> str:
    """Without case, underscores, a version, and the prefixes that libraries differ in."""
    return re.sub(r"^reduce|v\d$", "", name.lower().replace("_", "")).replace("arc", "a")


def missing_builder(name: str) -> AttributeError:
    by_spelling: dict[str, list[str]] = {}
    for builder in builders.__all__:
        by_spelling.setdefault(_plain(builder), []).append(builder)
    plain = _plain(_ELSEWHERE.get(name, name))
    in_numpy = [f"np.{x}" for x in (name, f"linalg.{name}") if x in FUNCTIONS][:1]
    if plain in by_spelling or in_numpy:
        near = [plain]
    else:
        near = difflib.get_close_matches(plain, by_spelling, n=2, cutoff=0.75)
    meant = [f"ops.{builder}" for x in near for builder in by_spelling.get(x, [])] + in_numpy
    advice = f"; did you mean {' or '.join(meant)}?" if meant else ""
    # With a name of its own, Python would add a second guess.
    return AttributeError(f"module 'gradwire.ops' has no attribute {name!r}{advice}", name=None)
