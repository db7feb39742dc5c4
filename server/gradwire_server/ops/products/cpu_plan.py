"""Cuts a product into launches, and each launch into the units that workers share.

Only shapes and strides decide, so the bits of a result never depend on the number of workers.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from gradwire._shared.tensors import DType, Shape
from gradwire_server.cpu.team import SLICES_A_STEP
from gradwire_server.ops.products import cpu_blocks
from gradwire_server.ops.products.cpu_layout import (
    OUTPUT,
    SCRATCH,
    A,
    B,
    Cut,
    Order,
    Product,
    Task,
    View,
)
from gradwire_server.ops.products.cpu_tile import tile_for

# Work counts multiplications of vectors. Moving a vector counts as several, as integers do.
_MOVE_WORK = _INTEGER_WORK = 4
# A launch has so many steps, if the work of each is then within these bounds.
_STEPS_A_LAUNCH, _LEAST_STEP, _MOST_STEP = 8, 1 << 15, 3 << 18
# The output is read and written once for each block of the depth, so blocks are deep.
_BLOCK_DEPTH = 1152
# A block of either operand stays in the second level of cache. Its rows are whole tiles.
_B_BLOCK_BYTES, _A_BLOCK_BYTES, _BLOCK_ROWS = 200 << 10, 128 << 10, 24
# An operand that all workers read is packed in panels, which stay in the last level.
_PANEL_BYTES = 2 << 20
# A loop keeps a packed copy of a matrix up to this size.
_MOST_PACKED_BYTES = 8 << 20
# So many elements of `b` are cheap to pack again for each slice of rows.
_SMALL_B = 8 << 10
# Rows of `b` that are further apart crowd a few of the cache's sets, unless they are packed.
_NEAR_BYTES = 1024
# So many rows pay for packing a strip of `b`.
_UNIT_ROWS = 256
# A result of so few elements is shared by cutting the depth, in parts that are then added up.
_SMALL_RESULT = 16 << 10
# A part is no deeper, since one long sum loses precision.
_LEAST_PART_DEPTH, _MOST_PART_DEPTH, _MOST_PARTS = 128, 16 << 10, 32
_PART_BLOCK_DEPTH = 256
# The prefetcher can follow only a few rows at once, each for a kilobyte or more.
_VECTOR_ROWS, _VECTOR_COLUMNS = 8, 256

_MATRIX = cpu_blocks.matrix_by_matrix()
_BY_ROWS, _BY_COLUMNS = cpu_blocks.vector_by_rows(), cpu_blocks.vector_by_columns()


class ProductLaunch(NamedTuple):
    size: int
    step: int
    kernel: Callable[..., Any]
    words: bytes
    arrays: list[int]


class ProductPlan(NamedTuple):
    launches: list[ProductLaunch]
    # In elements.
    scratch: int


@lru_cache(maxsize=2048)
def plan_for(dtype: DType, *arrays: tuple[Shape, Shape]) -> ProductPlan:
    """It takes the shape and the strides of a, b, the output, and any addend."""
    product = _product_of(dtype, arrays)
    planner = _Planner(dtype, _kernel_for(product))
    planner.add(product)
    return ProductPlan(planner.launches, planner.scratch)


@lru_cache(maxsize=256)
def plan_with_packed_b(dtype: DType, *arrays: tuple[Shape, Shape]) -> ProductPlan | None:
    """Its first launch packs all of `b` into the scratch, for many products. None if no gain."""
    product, planner = _product_of(dtype, arrays), _Planner(dtype, _MATRIX)
    matrices, rows, depth, columns = product[:4]
    is_plain = matrices == 1 and 1 < rows <= _UNIT_ROWS and product.a_order is Order.ROWS
    is_worth_it = _SMALL_B < depth * columns <= _MOST_PACKED_BYTES // dtype.itemsize
    if not (is_plain and is_worth_it and product.b.array == B and depth <= _BLOCK_DEPTH):
        return None
    planner.add_packed(product)
    return ProductPlan(planner.launches, planner.scratch)


def _product_of(dtype: DType, arrays: Sequence[tuple[Shape, Shape]]) -> Product:
    views: list[Any] = [None] * 4
    for array, (shape, strides) in enumerate(arrays):
        steps = [x // dtype.itemsize * (size > 1) for size, x in zip(shape, strides, strict=True)]
        views[array] = View(array, 0, *[0] * (3 - len(steps)), *steps)
    matrices, rows, columns = (1, *arrays[OUTPUT][0])[-3:]
    product = Product(matrices, rows, arrays[A][0][-1], columns, *views)
    if columns == 1 and all(x is None or x.row_stride == 1 for x in views[OUTPUT:]):
        product = product.transposed()
    return product


def _kernel_for(product: Product) -> Callable[..., Any]:
    if product.rows == 1 and product.b_order is Order.ROWS:
        return _BY_ROWS
    return _BY_COLUMNS if product.rows == 1 and product.a_order is Order.ROWS else _MATRIX


class _Planner:
    def __init__(self, dtype: DType, kernel: Callable[..., Any]) -> None:
        self._dtype, self._tile, self._kernel = dtype, tile_for(dtype), kernel
        self.launches: list[ProductLaunch] = []
        self.scratch = 0

    def add(self, product: Product) -> None:
        matrices, rows, depth, columns = product[:4]
        work = self._work(product)
        if matrices > 1 and work > _STEPS_A_LAUNCH * _MOST_STEP:
            for matrix in range(matrices):
                self.add(product.part(0, 0, rows, columns, matrix))
        elif matrices > 1 or work < 2 * _LEAST_STEP:
            self._add_units(product)
        elif self._is_deep(product):
            self._add_parts(product, work)
        elif rows == 1:
            self._add_units(product)
        else:
            for start in range(0, depth, layer_depth := _even_part(depth, _BLOCK_DEPTH)):
                self._add_layer(product.layer(start, layer_depth))

    def add_packed(self, product: Product) -> None:
        """Workers share the columns, so that each keeps its part of `b` in its own cache."""
        tile, (_, rows, depth, columns) = self._tile, product[:4]
        product = product._replace(b=self._packed(product, tile.columns))
        cut = Cut(rows, tile.columns, rows, depth, tile.columns, is_b_ready=True)
        units = _ceil(columns, tile.columns)
        self._launch(units, _step(units, self._work(product)), product, cut)

    def _is_deep(self, product: Product) -> bool:
        _, rows, depth, columns = product[:4]
        if rows <= 2 * self._tile.rows and product.b_order is Order.ROWS:
            # The time goes to reading `b`, which is quickest in order.
            longest = 0
        else:
            longest = max(columns, rows * (1 if product.a_order is Order.COLUMNS else 4))
        return rows * columns <= _SMALL_RESULT and depth >= 2 * max(longest, _LEAST_PART_DEPTH)

    def _add_parts(self, product: Product, work: int) -> None:
        """Each part of the depth is a matrix of a batch, whose results are added at the end."""
        _, rows, depth, columns, a, b, output, addend = product
        part = _ceil(depth, max(_STEPS_A_LAUNCH, work // _MOST_STEP))
        part = min(max(_LEAST_PART_DEPTH, _rounded_up(part, self._tile.lanes)), _MOST_PART_DEPTH)
        parts = min(_MOST_PARTS, _ceil(depth, part))
        self.scratch = max(self.scratch, parts * rows * columns)
        sums = View(SCRATCH, 0, rows * columns, columns, 1)
        a = a._replace(matrix_stride=part * a.column_stride)
        b = b._replace(matrix_stride=part * b.row_stride)
        for start in range(0, depth, parts * part):
            layer = Product(1, rows, depth, columns, a, b, sums, None).layer(start, parts * part)
            batch = layer._replace(matrices=_ceil(layer.depth, part), depth=part)
            self._add_units(batch, last_shortfall=-layer.depth % part)
        step = _ceil(_LEAST_STEP, _MOVE_WORK * parts * _ceil(columns, self._tile.lanes))
        total = Product(parts, rows, 0, columns, sums, sums, output, addend)
        self._launch(rows, step, total, Cut(job=Task.ADD_PARTS))

    def _add_layer(self, product: Product) -> None:
        """Workers share out the larger operand. Each reads all of the other, packed beforehand."""
        _, rows, depth, columns = product[:4]
        tile, most = self._tile, _PANEL_BYTES // (depth * self._dtype.itemsize)
        if self._has_small_b(product) or self._reads_b_in_place(product):
            self._add_units(product)
        elif rows >= columns * (1 if product.a_order is Order.COLUMNS else 2):
            width = _rounded_up(_even_part(columns, most), tile.columns)
            for column in range(0, columns, width):
                panel = product.part(0, column, rows, width)
                self._add_units(panel._replace(b=self._packed(panel, tile.columns)))
        elif product.a_order is Order.COLUMNS:
            height = _rounded_up(_even_part(rows, most), tile.rows)
            for row in range(0, rows, height):
                panel = product.part(row, 0, height, columns)
                a = self._packed(panel.transposed(), tile.rows).transposed()
                self._add_units(panel._replace(a=a))
        else:
            self._add_units(product)

    def _packed(self, product: Product, width: int) -> View:
        """Adds a launch that copies `b` into strips."""
        _, _, depth, columns = product[:4]
        strips, order = View(SCRATCH, 0, 0, width, depth | 1), product.b_order
        self.scratch = max(self.scratch, strips.column_stride * _rounded_up(columns, width))
        units = depth if order is Order.ROWS else _ceil(columns, width)
        work = 2 * _MOVE_WORK * depth * _ceil(columns, self._tile.lanes)
        step = _ceil(units * _LEAST_STEP, work)
        self._launch(units, step, product._replace(a=strips), Cut(job=Task.PACK))
        return strips

    def _add_units(self, product: Product, last_shortfall: int | None = None) -> None:
        """A `last_shortfall` marks the parts of a deep product, each of which is a unit."""
        matrices, rows, _, columns = product[:4]
        cut = self._cut(product, last_shortfall is not None)
        if last_shortfall is not None:
            cut = cut._replace(unit_rows=rows, unit_columns=columns, last_shortfall=last_shortfall)
        units = matrices * _ceil(rows, cut.unit_rows) * _ceil(columns, cut.unit_columns)
        work = matrices * self._work(product)
        step = _step(units, work)
        # Workers wait for each other after a few steps, so those should have several units.
        if units > 16 and work < units * _MOST_STEP:
            step = max(step, SLICES_A_STEP)
        self._launch(units, step, product, cut)

    def _launch(self, units: int, step: int, product: Product, cut: Cut) -> None:
        kernel = self._kernel if cut.job is Task.MULTIPLY else _MATRIX
        self.launches.append(ProductLaunch(units, step, kernel, *product.arguments(cut)))

    def _cut(self, product: Product, is_part: bool) -> Cut:
        _, rows, depth, columns = product[:4]
        tile, a_order, b_order = self._tile, product.a_order, product.b_order
        if self._kernel is _BY_ROWS:
            block_depth = _VECTOR_ROWS * _ceil(_VECTOR_COLUMNS, 2 * columns)
            return Cut(1, _VECTOR_COLUMNS, 1, block_depth)
        if self._kernel is _BY_COLUMNS:
            return Cut(1, tile.columns)
        is_shallow = is_part and b_order is Order.ROWS
        block_depth = _even_part(depth, _PART_BLOCK_DEPTH if is_shallow else _BLOCK_DEPTH)
        size = (block_depth | 1) * self._dtype.itemsize
        block_rows = _BLOCK_ROWS * (2 if 2 * _BLOCK_ROWS * size <= _A_BLOCK_BYTES else 1)
        block_columns = max(1, _B_BLOCK_BYTES // (size * tile.columns)) * tile.columns
        if b_order is Order.STRIPS or self._reads_b_in_place(product):
            return Cut(tile.rows, columns, block_rows, block_depth, columns, is_b_ready=True)
        if self._has_small_b(product):
            unit = tile.rows, columns
        elif a_order is Order.COLUMNS:
            unit = _rounded_up(_UNIT_ROWS, tile.rows), columns
        else:
            height = max(_UNIT_ROWS, _MOST_STEP // SLICES_A_STEP // (depth * tile.vectors))
            unit = _rounded_up(_ceil(rows, max(1, rows // height)), tile.rows), tile.columns
        return Cut(*unit, block_rows, block_depth, block_columns)

    def _reads_b_in_place(self, product: Product) -> bool:
        """Its rows must be whole vectors, and close enough to stay in the cache together."""
        matrices, rows, depth, columns = product[:4]
        stride = product.b.row_stride * self._dtype.itemsize
        is_near = stride <= _NEAR_BYTES and matrices * depth * stride <= _PANEL_BYTES
        is_whole = product.b_order is Order.ROWS and columns % self._tile.lanes == 0
        return is_whole and is_near and (rows >= columns or matrices > 1)

    def _has_small_b(self, product: Product) -> bool:
        return product.depth * product.columns <= min(_SMALL_B, 128 * product.rows)

    def _work(self, product: Product) -> int:
        """For one matrix, with what each costs however small it is."""
        _, rows, depth, columns = product[:4]
        lanes = self._tile.lanes
        vectors = _ceil(columns, lanes)
        if rows == 1:
            return 32 + _MOVE_WORK * min(depth * vectors, columns * (2 + depth // lanes))
        products = _rounded_up(rows, self._tile.rows) * depth * vectors
        moves = (rows + depth) * vectors + rows * depth // lanes
        return (
            128 + products * (1 if self._dtype.kind == "f" else _INTEGER_WORK) + _MOVE_WORK * moves
        )


def _step(units: int, work: int) -> int:
    """How many of a launch's units are worth a worker."""
    return _ceil(units * min(_MOST_STEP, max(_LEAST_STEP, work // _STEPS_A_LAUNCH)), work)


def _ceil(total: int, part: int) -> int:
    return -(-total // part)


def _rounded_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def _even_part(total: int, most: int) -> int:
    """The length of the fewest parts of at most `most`, if all are about as long."""
    return _ceil(total, _ceil(total, most))
