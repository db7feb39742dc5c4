"""Products on the CPU. cpu_plan.py chooses their launches, and cpu_blocks.py has the kernels."""

from gradwire._shared.tensors import Array
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.products.cpu_plan import ProductLaunch, plan_for, plan_with_packed_b


def multiply(
    space: Workspace, a: Array, b: Array, output: Array, flip_a: bool, flip_b: bool
) -> None:
    a, b = (x.swapaxes(1, 2) if flip else x for x, flip in ((a, flip_a), (b, flip_b)))
    launch_product(space, a, b, output)


def launch_product(
    space: Workspace, a: Array, b: Array, output: Array, addend: Array | None = None
) -> None:
    """output = a @ b + addend, on views of matrices or of stacks of them. None may be empty.

    Either the rows or the columns of `a` and of `b` must be adjacent, and the columns of the other
    two. A stack of one serves the whole batch. The addend may be one row, or the output itself.
    """
    arrays = [a, b, output] if addend is None else [a, b, output, addend]
    layouts = [(x.shape, x.strides) for x in arrays]
    if space.stays(b) and (plan := plan_with_packed_b(output.dtype, *layouts)) is not None:
        packing, *launches = plan.launches
        with space.once():
            arrays = [a, b, output, arrays[-1], space.scratch((plan.scratch,), output.dtype)]
            _launch(space, [packing], arrays)
        return _launch(space, launches, arrays)
    plan = plan_for(output.dtype, *layouts)
    if plan.scratch:
        arrays = [a, b, output, arrays[-1], space.scratch((plan.scratch,), output.dtype)]
    return _launch(space, plan.launches, arrays)


def _launch(space: Workspace, launches: list[ProductLaunch], arrays: list[Array]) -> None:
    for size, step, kernel, words, positions in launches:
        space.launch(size, step, kernel, words, *[arrays[at] for at in positions])
