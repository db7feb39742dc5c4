from collections import deque
from pathlib import Path
from weakref import WeakKeyDictionary

from gradwire._shared.tensors import BOOL, DType
from gradwire_server.cuda.launch import BLOCK, Kernels
from gradwire_server.device.interface import Workspace
from gradwire_server.ops import elementwise
from gradwire_server.ops.attention.cuda_source import source_of
from gradwire_server.ops.attention.kernels import Problem, zero_sums
from gradwire_server.ops.attention.recipe import KEY, QUERY, Recipe, RowSum

# As in kernels.cu.
_TILE = 64
_MOST_UNUSED_KERNELS = 64
# It has the formulas' functions.
_FUNCTIONS = Path(elementwise.__file__).with_name("kernels.cu")

# A module goes with its recipe, and so outlasts every plan that may launch it.
_loaded: WeakKeyDictionary[Recipe, dict[object, Kernels]] = WeakKeyDictionary()
_newest: deque[Recipe] = deque(maxlen=_MOST_UNUSED_KERNELS)


def attend(space: Workspace, problem: Problem) -> None:
    recipe, (*arrays, statistics) = problem.recipe, problem.arrays
    dtype, squares = statistics.dtype, problem.count(problem.batch_axes)
    kernels = kernels_for(recipe, tuple([x.dtype == BOOL for x in arrays]), dtype)
    sums = space.scratch(statistics.shape[1:], dtype) if recipe.numbered(RowSum) else None
    arguments = *arrays, statistics, space.upload(problem.table()), sums
    by_key = [sink.by_key for sink in recipe.sinks]
    if not recipe.is_backward or sums is not None or not all(by_key):
        blocks = squares * -(-problem.sizes[QUERY] // _TILE)
        kernels.launch("by_query", dtype, blocks * BLOCK, *arguments)
    if any(by_key):
        zero_sums(space, problem)
        in_group = problem.count(problem.summed_axes())
        blocks = squares // in_group * -(-problem.sizes[KEY] // _TILE)
        kernels.launch("by_key", dtype, blocks * BLOCK, *arguments, in_group)


def kernels_for(recipe: Recipe, are_flags: tuple[bool, ...], dtype: DType) -> Kernels:
    loaded = _loaded.setdefault(recipe, {})
    if (are_flags, dtype) not in loaded:
        source = _FUNCTIONS.read_text() + source_of(recipe, are_flags)
        kernels = Kernels(__file__, [dtype], generated=lambda dtype: source, is_declared=False)
        loaded.setdefault((are_flags, dtype), kernels)
        _newest.append(recipe)
    return loaded[are_flags, dtype]
