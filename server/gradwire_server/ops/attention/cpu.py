"""Cuts attention into tasks, by size alone, so that its bits ignore the number of workers."""

from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops.attention.cpu_tiles import MOST_ROW_BYTES, attend_in_tiles
from gradwire_server.ops.attention.kernels import Problem, zero_sums
from gradwire_server.ops.attention.recipe import DEPTH, KEY, QUERY, OperandSource
from gradwire_server.ops.reductions.kernels import reduce_into
from gradwire_server.ops.shapes.kernels import copy

# A block has as many queries as let a tile stay in the L2 cache, in whole cache lines.
_CACHED_BYTES, _LEAST_ROW_BYTES, _LINE_BYTES = 128 << 10, 128, 64
# In multiplications: what is worth a worker, and what it may do before a call can be cancelled.
_LEAST_WORK, _MOST_WORK = 1 << 21, 1 << 27
# Where there are fewer heads than this, several tasks share one, and each has sums of its own.
_ENOUGH_TASKS, _LEAST_BLOCKS = 16, 4


def attend(space: Workspace, problem: Problem) -> None:
    sinks, given = problem.recipe.sinks, problem._replace(arrays=list(problem.arrays))
    problem = problem._replace(letters=list(problem.letters))
    # A product's vectors run along the depth of a sink's factor and result.
    for view in {sink.factor for sink in sinks} | {sink.result for sink in sinks}:
        if DEPTH in problem.letters[view][:-1]:
            problem.letters[view] = problem.letters[view].replace(DEPTH, "") + DEPTH
            problem.arrays[view] = space.scratch(problem.shape(view), problem.arrays[view].dtype)
            if view not in [sink.result for sink in sinks]:
                copy(space, _depth_last(given, view), problem.arrays[view])
    _in_tasks(space, problem)
    for view in [sink.result for sink in sinks]:
        if problem.arrays[view] is not given.arrays[view]:
            copy(space, problem.arrays[view], _depth_last(given, view))


def _depth_last(problem: Problem, view: int) -> DeviceArray:
    letters = problem.letters[view]
    order = sorted(range(len(letters)), key=lambda at: letters[at] == DEPTH)
    return problem.arrays[view].reshape(problem.shape(view)).transpose(order)


def _in_tasks(space: Workspace, problem: Problem) -> None:
    """The blocks that add to the same result are a group, and run in order."""
    recipe, arrays, queries = problem.recipe, list(problem.arrays), problem.sizes[QUERY]
    rows = _block_rows(queries, problem.sizes[KEY], arrays[-1].itemsize)
    blocks = -(-queries // rows)
    sums = [sink.result for sink in recipe.sinks if sink.by_key]
    in_group = blocks * problem.count(problem.summed_axes()) if sums else 1
    groups = blocks * problem.count(problem.batch_axes) // in_group
    parts = max(1, min(_ENOUGH_TASKS // groups, in_group // _LEAST_BLOCKS))
    for view in sums if parts > 1 else ():
        arrays[view] = space.scratch((parts, arrays[view].size), arrays[view].dtype)
    zero_sums(space, problem._replace(arrays=arrays))

    factors = [x.by_key for x in recipe.numbered(OperandSource).values()]
    factors += [sink.factor for sink in recipe.sinks]
    work = rows * problem.sizes[KEY] * sum(map(problem.depth, factors))
    in_task = min(-(-in_group // parts), max(1, _MOST_WORK // work))
    step, table = max(1, _LEAST_WORK // (work * in_task)), problem.table().tobytes()
    for first in range(0, in_group, parts * in_task):
        arguments = tuple(arrays), table, rows, in_group, parts, first, in_task
        space.launch(groups * parts, step, attend_in_tiles(recipe), *arguments)
    for view in sums if parts > 1 else ():
        reduce_into("Sum", space, arrays[view], [0], problem.arrays[view])


def _block_rows(queries: int, keys: int, itemsize: int) -> int:
    line = _LINE_BYTES // itemsize
    most = min(MOST_ROW_BYTES, max(_LEAST_ROW_BYTES, _CACHED_BYTES // keys)) // _LINE_BYTES
    lines = -(-queries // line)
    # Blocks are about equal, so that none is mostly padding.
    return line * -(-lines // -(-lines // most))
