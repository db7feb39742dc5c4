"""Runs attention as one kernel forward and one backward, which never store its square of scores.

It matches no particular spelling. Wherever a product's result passes through formulas and a
softmax into other products, and nothing else needs those squares, the steps become a recipe. The
transposes, broadcasts and scales around the products become the kernel's strides and factors.
"""

from collections.abc import Iterable, Iterator
from functools import partial

from gradwire_server.compiler.passes.attention.kernels import (
    FoundProduct,
    Kernel,
    Reader,
    is_by_key,
)
from gradwire_server.compiler.passes.attention.regions import Region, RegionFinder
from gradwire_server.compiler.passes.attention.views import Route, Router
from gradwire_server.compiler.program import Program, Step
from gradwire_server.compiler.shapes import Shapes
from gradwire_server.ops.attention.recipe import MOST_SINKS


def find_attention(program: Program, shapes: Shapes) -> Program:
    softmaxes = [step for step in program.steps if step.op.name == "Softmax"]
    return _Rewriter(program, shapes).rewrite(softmaxes) if softmaxes else program


class _Rewriter:
    def __init__(self, program: Program, shapes: Shapes) -> None:
        self._program, self._shapes, self._router = program, shapes, Router(program, shapes)
        self._positions = {step: at for at, step in enumerate(program.steps)}
        # What stands in a step's place. The steps that are then unneeded are left to die.
        self._changes: dict[Step, list[Step]] = {}

    def rewrite(self, softmaxes: list[Step]) -> Program:
        routed = [(x, list(self._routed(x))) for x in self._regions(softmaxes)]
        # No route to an input may pass through a tensor that another kernel no longer makes.
        barred = {step for _, products in routed for x in products for step in x.absorbed}
        to_input = partial(self._router.to_input, barred=barred)
        through_moves = Reader(
            partial(to_input, may_scale=True), partial(to_input, may_scale=False)
        )
        for region, products in routed:
            if not self._replace(region, through_moves, products):
                direct = [FoundProduct(x, Route.direct(x.outputs[0]), [x]) for x in region.sinks]
                self._replace(region, Reader(Route.direct, Route.direct), direct)
        if not self._changes:
            return self._program
        steps = [new for step in self._program.steps for new in self._changes.get(step, [step])]
        return self._program.with_steps(steps)

    def _regions(self, softmaxes: list[Step]) -> Iterator[Region]:
        finder, taken = RegionFinder(self._program, self._shapes, self._positions), set[Step]()
        for region in filter(None, map(finder.around, softmaxes)):
            if taken.isdisjoint(region.steps + region.sinks):
                taken.update(region.steps + region.sinks)
                yield region

    def _routed(self, region: Region) -> Iterator[FoundProduct]:
        """Each sink, with the longest route that needs no number that is made after it."""
        squares = {step.outputs[0] for step in region.steps}
        for sink in region.sinks:
            may_sum = is_by_key(sink, int(sink.input_slots[1] in squares))
            longest = FoundProduct(sink, Route.direct(sink.outputs[0]), [sink])
            for route, step in self._router.from_result(sink, may_sum):
                if self._are_ready([slot for _, slot in route.scalings], sink):
                    longest = FoundProduct(sink, route, [*longest.absorbed, step])
            yield longest

    def _replace(self, region: Region, reader: Reader, products: list[FoundProduct]) -> bool:
        """A kernel runs where its first product did, so that its results only come earlier."""
        forward, *backward = self._kernels(region, reader, products)
        statistics, changes = self._shapes.new_slot(), dict[Step, list[Step]]()
        for kernel in (forward, *backward):
            own = set(kernel.steps).difference(() if kernel is forward else forward.steps)
            replaces = sorted(own, key=self._positions.__getitem__)
            step = kernel.step(self._shapes, statistics, kernel is not forward, replaces)
            if step is None:
                return False
            changes |= {product.absorbed[-1]: [] for product in kernel.products}
            changes[kernel.products[0].step if kernel.products else region.softmax] = [step]
        self._changes |= changes
        return True

    def _kernels(
        self, region: Region, reader: Reader, products: list[FoundProduct]
    ) -> list[Kernel]:
        """The first gives the statistics, even if nothing needs attention's own result."""
        kernel = partial(Kernel, region, reader)
        first = int(kernel(products[:1]).can_run_forward)
        groups = [[product] for product in products[first : first + 1]]
        for product in products[first + 1 :]:
            is_ready = self._are_ready(kernel([product]).inputs, groups[-1][0].step)
            if is_ready and len(groups[-1]) < MOST_SINKS:
                groups[-1].append(product)
            else:
                groups.append([product])
        return [kernel(group) for group in (products[:first], *groups)]

    def _are_ready(self, slots: Iterable[int], step: Step) -> bool:
        makers = filter(None, map(self._program.makers.get, slots))
        return all(self._positions[maker] < self._positions[step] for maker in makers)
