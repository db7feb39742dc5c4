"""Generates a recipe's kernel, which takes a block of queries at a time past all the keys.

A tile has a row for each key, and a vector's lanes are queries. So a softmax needs no sum across
lanes, and keys and values are read where they lie. If one tile cannot hold all the keys, each
tile but the last is computed twice: for the rows' sums, and for the results that need those.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from llvmlite import ir

from gradwire._shared.tensors import FLOAT64, DType
from gradwire_server.cpu.elementary import exp
from gradwire_server.cpu.generated import Memory, generated, stored_type
from gradwire_server.cpu.lanes import DOUBLE, INT32, Lanes, where
from gradwire_server.cpu.native import Local, count
from gradwire_server.ops.attention import kernels
from gradwire_server.ops.attention.cpu_product import multiply
from gradwire_server.ops.attention.recipe import (
    MOST_DEPTH,
    Evaluator,
    OperandSource,
    Recipe,
    RowSum,
    ScoreOperand,
    Sink,
    Softmax,
)
from gradwire_server.ops.elementwise.cpu_functions import FUNCTIONS, as_type, widened
from gradwire_server.ops.products.cpu_tile import Matrix, least, tile_for

# The most bytes of a tile's row, and of a tile. All of them fit a worker's stack.
MOST_ROW_BYTES, _TILE_BYTES = 384, 384 << 10
# A product takes so many keys at a time, so that their values stay in the L1 cache.
_CACHED_KEYS = 128


@generated
def attend_in_tiles(
    recipe: Recipe, arrays: tuple[Memory, ...], table: Memory, *rest: Lanes
) -> None:
    """A task takes `in_task` of its group's blocks, after the `first` and other parts' blocks."""
    rows, in_group, parts, first, in_task, start, stop = rest
    with count(start, stop) as task:
        part = task % parts
        begin = first + part * in_task
        with count(begin, least(begin + in_task, in_group)) as block:
            _Block(recipe, arrays, table, rows, task / parts * in_group + block, part).emit()


class _Block:
    def __init__(
        self,
        recipe: Recipe,
        arrays: tuple[Memory, ...],
        table: Memory,
        rows: Lanes,
        number: Lanes,
        part: Lanes,
    ) -> None:
        self._recipe, self._table, self._rows, self._zero = recipe, table, rows, rows.like(0)
        self._code, self._dtype = table.code, arrays[-1].dtype
        self._lanes = tile_for(self._dtype).lanes
        self._number = rows.wrap(ir.VectorType(stored_type(self._dtype), self._lanes)(None)).like
        self._evaluator = Evaluator(self._number, lambda name, *x: FUNCTIONS[name](*x))
        queries = table[kernels.ALONG_QUERIES]
        blocks = _ceiling(queries, rows)
        top = number % blocks * rows
        self._height = least(rows, queries - top)
        self._views = range(len(arrays))
        self._starts = list(self._located(arrays, number / blocks, top))
        for sink in recipe.sinks:
            if sink.by_key:
                self._starts[sink.result] += part * self._of(sink.result, kernels.SIZE)
        self._place_tiles()

    def emit(self) -> None:
        keys = self._table[kernels.ALONG_KEYS]
        in_tile = self._zero.like(_TILE_BYTES // self._dtype.itemsize) / self._rows
        tiles = _ceiling(keys, in_tile)
        for at, source in self._sources.items():
            self._pack(source, self._packed[at])
        for lane in self._each_lane():
            (self._peaks + lane).store(self._number(-math.inf))
            (self._totals + lane).store(as_type(self._number(0), DOUBLE))
        with count(self._zero, tiles * 2 - 1) as turn:
            self._first_key = turn % tiles * in_tile
            self._keys = least(in_tile, keys - self._first_key)
            for at, source in self._sources.items():
                self._multiply_source(source, self._packed[at], self._tiles[at])
            fill = self._recompute_softmax if self._recipe.is_backward else self._exponentiate
            for lane in self._each_lane():
                totals = self._totals + lane
                before = totals.load(self._lanes)
                totals.store(where(turn < tiles, fill(lane, before), before))
            with self._code.if_then((turn >= tiles - 1).raw):
                for lane in self._each_lane():
                    self._weigh(lane)
                for sink in self._recipe.sinks:
                    self._multiply_sink(sink, turn == tiles - 1)

    def _place_tiles(self) -> None:
        """A tile is written over once nothing needs what it held."""
        recipe, dtype = self._recipe, self._dtype
        self._sources = recipe.numbered(OperandSource)
        ((self._softmax, softmax),) = recipe.numbered(Softmax).items()
        self._logits = softmax.operand
        weights = list(dict.fromkeys(sink.weights for sink in recipe.sinks))
        late = recipe.reached(weights + [x.operand for x in recipe.numbered(RowSum).values()])
        places = {at: place for place, at in enumerate(self._sources)}
        places[self._softmax] = next((places[x] for x in places if x not in late), len(places))
        used = max(max(places.values()) + 1, len(weights))
        tiles = [Matrix(self._on_stack(dtype, _TILE_BYTES), self._rows) for _ in range(used)]
        self._tiles = {at: tiles[place] for at, place in places.items()}
        self._weights = dict(zip(weights, tiles, strict=False))
        self._packed = {
            at: Matrix(self._on_stack(dtype, MOST_ROW_BYTES * MOST_DEPTH), self._rows)
            for at in self._sources
        }
        self._peaks = self._on_stack(dtype, MOST_ROW_BYTES)
        # A row may be too long for a float32 sum.
        self._totals = self._on_stack(FLOAT64, 2 * MOST_ROW_BYTES)

    def _pack(self, source: OperandSource, packed: Matrix) -> None:
        """The queries, scaled and transposed."""
        view = source.by_query
        scales = {x.view: self._spread(x.view) for x in source.scalings}
        for lane in self._each_lane():
            read, stride = self._gatherer(view, lane), self._of(view, kernels.ALONG_DEPTH)
            with count(self._zero, self._of(view, kernels.DEPTH_LENGTH)) as at:
                value = self._evaluator.scaled(
                    read(at * stride), source.scalings, scales.__getitem__
                )
                packed.at(at, lane).store(value)

    def _multiply_source(self, source: OperandSource, packed: Matrix, tile: Matrix) -> None:
        view, width = source.by_key, _ceiling(self._height, self._lanes) * self._lanes
        keys = self._by_key(view)._replace(column_stride=self._of(view, kernels.ALONG_DEPTH))
        multiply(keys, packed, tile, (self._keys, self._of(view, kernels.DEPTH_LENGTH), width))

    def _exponentiate(self, lane: Lanes, total: Lanes) -> Lanes:
        """Leaves the softmax but for its divisor, and gives the rows' sums so far."""
        tile, before = self._tiles[self._softmax], (self._peaks + lane).load(self._lanes)
        peak = Local(before)
        for key, known in self._each_key(lane, [self._logits]):
            logits = self._evaluate(self._logits, known)
            tile.at(key, lane).store(logits)
            peak.set(where(logits > (so_far := peak.get()), logits, so_far))
        (self._peaks + lane).store(peak.get())
        shift = _shift(peak.get())
        sums = Local(total * as_type(exp(before - shift), DOUBLE))
        with count(self._zero, self._keys) as key:
            power = exp(tile.at(key, lane).load(self._lanes) - shift)
            tile.at(key, lane).store(power)
            sums.set(sums.get() + as_type(power, DOUBLE))
        return sums.get()

    def _recompute_softmax(self, lane: Lanes, total: Lanes) -> Lanes:
        """Leaves the softmax, and gives the RowSum so far."""
        read, sums = self._gatherer(-1, lane), Local(total)
        shift, share = read(self._zero), read(self._of(-1, kernels.ALONG_DEPTH))
        terms = [x.operand for x in self._recipe.numbered(RowSum).values()]
        for key, known in self._each_key(lane, [self._logits, *terms]):
            known[self._softmax] = exp(self._evaluate(self._logits, known) - shift) * share
            for term in terms:
                sums.set(sums.get() + as_type(self._evaluate(term, known), DOUBLE))
            self._tiles[self._softmax].at(key, lane).store(known[self._softmax])
        return sums.get()

    def _weigh(self, lane: Lanes) -> None:
        """Leaves each sink's weights in their tile."""
        total = as_type((self._totals + lane).load(self._lanes), stored_type(self._dtype))
        if not self._recipe.is_backward:
            share, statistics = 1 / total, self._starts[-1] + lane
            left = least(self._height - lane, self._lanes)
            statistics.store(_shift((self._peaks + lane).load(self._lanes)), left)
            (statistics + self._of(-1, kernels.ALONG_DEPTH)).store(share, left)
            if not self._weights:
                return
        for key, known in self._each_key(lane, self._weights):
            softmax = self._tiles[self._softmax].at(key, lane).load(self._lanes)
            known[self._softmax] = softmax if self._recipe.is_backward else softmax * share
            known |= dict.fromkeys(self._recipe.numbered(RowSum), total)
            values = [self._evaluate(at, known) for at in self._weights]
            for tile, value in zip(self._weights.values(), values, strict=True):
                tile.at(key, lane).store(value)

    def _multiply_sink(self, sink: Sink, is_first: Lanes) -> None:
        weights, depth = self._weights[sink.weights], self._of(sink.factor, kernels.DEPTH_LENGTH)
        number = self._zero.wrap(stored_type(self._dtype)(0)).like
        scaled = partial(self._evaluator._replace(number=number).scaled, scalings=sink.scalings)
        factor, for_zero = (scaled(number(x), read=lambda x: self._starts[x][0]) for x in (1, 0))
        if sink.by_key:
            matrices = weights, self._by_query(sink.factor), self._by_key(sink.result)
            multiply(*matrices, (self._keys, self._height, depth), 1, (factor, for_zero))
            return
        with count(self._zero, self._keys, _CACHED_KEYS) as key:
            a, b = weights.starting_at(key).transposed(), self._by_key(sink.factor).starting_at(key)
            sizes = self._height, least(self._keys - key, _CACHED_KEYS), depth
            adds = where(is_first, key, 1)
            multiply(a, b, self._by_query(sink.result), sizes, adds, (factor, for_zero))

    def _each_lane(self) -> Iterator[Lanes]:
        """Emits a loop over the block's vectors of queries."""
        with count(self._zero, self._height, self._lanes) as lane:
            yield lane

    def _each_key(self, lane: Lanes, wanted: Iterable[int]) -> Iterator[tuple[Lanes, Any]]:
        """Emits a loop over the tile's keys, with the sources and operands that are needed."""
        needed, fixed, moving = self._recipe.reached(wanted), {}, {}
        for at, operand in self._recipe.numbered(ScoreOperand).items():
            if at in needed:
                view = operand.view
                read = (
                    self._gatherer(view, lane) if operand.by_query else partial(self._spread, view)
                )
                if operand.by_key:
                    moving[at] = read, self._of(view, kernels.ALONG_KEYS)
                else:
                    fixed[at] = read(self._zero)
        with count(self._zero, self._keys) as key:
            known = {at: read((self._first_key + key) * by) for at, (read, by) in moving.items()}
            for at in sorted(needed.intersection(self._sources)):
                known[at] = self._tiles[at].at(key, lane).load(self._lanes)
            yield key, fixed | known

    def _evaluate(self, at: int, known: dict[int, Lanes]) -> Lanes:
        value: Lanes = self._evaluator.node(self._recipe, at, known)
        return value

    def _gatherer(self, view: int, lane: Lanes) -> Callable[[Lanes], Lanes]:
        """Reads an element of each lane's query. The last query fills the lanes after it."""
        rows, dtype = (
            self._by_query(view).row_starts(lane, self._lanes, self._height),
            self._starts[view].dtype,
        )

        def read(offset: Lanes) -> Lanes:
            vector = rows[0][offset].spread(self._lanes).raw
            for at, row in enumerate(rows[1:], 1):
                vector = self._code.insert_element(vector, row[offset].raw, INT32(at))
            return widened(lane.wrap(vector), dtype)

        return read

    def _spread(self, view: int, offset: Lanes | int = 0) -> Lanes:
        start = self._starts[view]
        return widened(start[offset].spread(self._lanes), start.dtype)

    def _by_query(self, view: int) -> Matrix:
        return Matrix(self._starts[view], self._of(view, kernels.ALONG_QUERIES))

    def _by_key(self, view: int) -> Matrix:
        whole = Matrix(self._starts[view], self._of(view, kernels.ALONG_KEYS))
        return whole.starting_at(self._first_key)

    def _located(self, arrays: tuple[Memory, ...], square: Lanes, top: Lanes) -> Iterator[Memory]:
        """Where each view's part starts, for the block that has this first query."""
        rest, views = Local(square), self._views
        offsets = [Local(top * self._of(view, kernels.ALONG_QUERIES)) for view in views]
        with count(square.like(kernels.ALONG_BATCH), kernels.TABLE_WIDTH) as axis:
            index = rest.get() % self._table[axis]
            rest.set(rest.get() / self._table[axis])
            for view, offset in enumerate(offsets):
                offset.set(offset.get() + index * self._of(view, axis))
        return (array + offset.get() for array, offset in zip(arrays, offsets, strict=True))

    def _of(self, view: int, column: Lanes | int) -> Lanes:
        return self._table[column + (1 + self._views[view]) * kernels.TABLE_WIDTH]

    def _on_stack(self, dtype: DType, size: int) -> Memory:
        return Memory.on_stack(self._code, dtype, size // dtype.itemsize)


def _shift(peak: Lanes) -> Lanes:
    """What is taken off a row's scores. A row that is masked so far must not turn NaN yet."""
    return where(peak == -math.inf, 0, peak)


def _ceiling(size: Lanes, step: Lanes | int) -> Lanes:
    return (size + step - 1) / step
