"""Products on the CPU. cpu_plan.py chooses their launches, and cpu_blocks.py has the kernels."""

from gradwire._shared.tensors import Array
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.products.cpu_plan import plan_for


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
    plan = plan_for(output.dtype, *[(x.shape, x.strides) for x in arrays])
    if plan.scratch:
        arrays = [a, b, output, arrays[-1], space.scratch((plan.scratch,), output.dtype)]
    for size, step, kernel, words, positions in plan.launches:
        space.launch(size, step, kernel, words, *[arrays[at] for at in positions])
