"""A batch of the product in `product.cl`: packing its right operand, and its launches."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from transom.backends.opencl.layout import Space, View, ceil_div, divisor, round_up
from transom.backends.opencl.recorders.finish import Finish, finish
from transom.backends.opencl.recorders.movement import copy, fill
from transom.backends.opencl.recorders.reduce import sum_stored
from transom.backends.opencl.recorders.tiles import Tiling, byte_tiling, float_tiling, row_tiling
from transom.backends.opencl.script import Script
from transom.backends.opencl.source import Fields, declare
from transom.core.spec import Shape
from transom.core.window import whole
from transom.ops.linalg.slabs import SLAB
from transom.ops.nn.sliding import Sliding

[ADD_SLABS] = declare("add_slabs", "add_slabs")
WORD_BYTES = 4
CHUNK_BYTES = 16
_EVERY_BYTE = 0x01010101
_POINTWISE = Sliding(size=1, stride=1, dilation=1, before=0, after=0)


class Patches(NamedTuple):
    """The left operand: dense images, with each vector of channels padded to `depth`."""

    view: View
    zero_point: int
    depth: int
    starts: View
    """Where each matrix of the batch starts, in elements."""
    height: int
    width: int
    pixel_pitch: int
    out_height: int
    out_width: int
    rows: Sliding = _POINTWISE
    columns: Sliding = _POINTWISE

    @property
    def is_matrix(self) -> bool:
        return self.rows == self.columns == _POINTWISE

    def fields(self) -> Fields:
        """As the struct of this name."""
        word = _per_word(self.view)
        tap_words, slidings = self.depth // word, (self.rows, self.columns)
        starts = (self.depth, self.pixel_pitch, self.starts.offset, *self.starts.strides)
        return {
            "height": self.height,
            "width": self.width,
            "pixel_words": self.pixel_pitch // word,
            "out_height": divisor(self.out_height),
            "out_width": divisor(self.out_width),
            "filter_width": divisor(self.columns.size),
            "tap_words": divisor(tap_words),
            "stride": [each.stride for each in slidings],
            "dilation": [each.dilation for each in slidings],
            "origin": [each.before for each in slidings],
            "words": self.rows.size * self.columns.size * tap_words,
            "whole_chunks": all(start % (4 * word) == 0 for start in starts),
            "padding": (self.zero_point & 0xFF) * _EVERY_BYTE,
        }


class Layout(NamedTuple):
    """Where the products go. The output is dense and made of cells, each one row of one product."""

    cells: View
    """The number of each cell: [*batch, M]."""
    first_columns: View
    """Each product's first index into the bias and the factors: [*batch]."""


class Multiplication(ABC):
    """Records a batch of products of `a` and an input `b`, viewed as [*batch, N, KH, KW, C].

    `key` says how that view of b was made.
    """

    def __init__(
        self, script: Script, a: Patches, b: View, b_zero_point: int, key: Hashable, layout: Layout
    ) -> None:
        self._script, self._a, self._b, self._layout = script, a, b, layout
        self._b_zero_point, self._key = b_zero_point, key
        *batch, self._rows = layout.cells.shape
        self._matrices = math.prod(batch)

    @abstractmethod
    def record(self, out: View, ending: Finish) -> None: ...

    def _launch(
        self,
        tiling: Tiling,
        b: View,
        out: View,
        vectors: Sequence[View | None],
        columns: int,
        **fields: Any,
    ) -> None:
        """`b` is packed: a dense batch of matrices, in the form that the kernel reads."""
        a, (cells, first_columns) = self._a, self._layout
        batch, word = cells.shape[:-1], _per_word(b)
        starts = a.starts._replace(
            strides=tuple(stride // word for stride in a.starts.strides),
            offset=a.starts.offset // word,
        )
        b_rows = numbering(b.shape[:-1]).take(range(len(b.shape) - 2))
        walked = [starts, b_rows, cells.take(range(len(batch))), first_columns]
        self._script.launch(
            tiling.kernel,
            self._matrices * tiling.groups(self._rows, columns),
            [out, a.view, b, *vectors],
            rows=self._rows,
            columns=columns,
            row_tiles=divisor(ceil_div(self._rows, tiling.rows)),
            column_tiles=divisor(ceil_div(columns, tiling.columns)),
            out_cells=cells.strides[-1],
            out_offset=out.offset,
            b_offset=b.offset // word,
            b_words=b.shape[-1] // word,
            patches=a.fields(),
            batch=Space.of([view.broadcast(batch) for view in walked], in_order=True).walk(),
            **fields,
        )


class FloatMultiplication(Multiplication):
    def record(self, out: View, ending: Finish) -> None:
        script, (columns, height, width, channels) = self._script, self._b.shape[-4:]
        terms, slab_terms = (height * width * n for n in (channels, min(channels, SLAB)))
        count = ceil_div(channels, SLAB)
        sizes = self._a.view.dtype.itemsize, self._b.dtype.itemsize
        is_row = self._rows == 1 and count > 1 and self._a.is_matrix
        if is_row and (tiling := row_tiling(script, sizes, count)):
            b, parts = self._packed_b(), {"parts": divisor(count)}
            self._launch(tiling, b, out, [ending.bias], columns, finish=ending.fields, slabs=parts)
            return
        tiling = float_tiling(script, sizes, self._matrices, self._rows, columns, terms, count)
        apart = tiling.parts > 1
        slabs = {
            "terms": divisor(slab_terms),
            "last": count - 1,
            "last_channels": divisor(channels - (count - 1) * SLAB),
            "parts": divisor(tiling.parts),
            "part_terms": slab_terms if apart else terms,
            "part_size": out.size,
        }
        sums = script.scratch((count, out.size), np.float32) if apart else out
        fields, bias, _ = finish(script, sums) if apart else ending
        self._launch(tiling, self._packed_b(), sums, [bias], columns, finish=fields, slabs=slabs)
        if apart:
            _add_slabs(script, sums, out, ending)

    def _packed_b(self) -> View:
        """Dense [*batch, terms, padded N], with the terms in the order of the sum."""
        b = self._b
        *batch, columns, row, column, channel = range(len(b.shape))
        b = b.take([*batch, row, column, channel, columns])
        shape = (*b.shape[:-4], math.prod(b.shape[-4:-1]), round_up(b.shape[-1], 4))
        in_order = shape[-2] == b.shape[-2] or b.shape[-2] <= SLAB
        if in_order and b.is_dense and b.offset % 4 == 0 and shape[-1] == b.shape[-1]:
            return b.reshape(shape)
        return self._script.derived(b, ("slabs", self._key), shape, b.dtype, _pack_slabs)


class ByteMultiplication(Multiplication):
    def record(self, out: View, ending: Finish) -> None:
        script, a, b = self._script, self._a, self._b
        tiling = self._tiling(b.shape[-4])
        a_zero_point = a.zero_point - _flip(a.view) * (not tiling.reads_unsigned)
        b_zero_point = self._b_zero_point - _flip(b)
        row_sums = self._row_sums() if b_zero_point else None
        column_sums = None
        if a_zero_point:
            column_sums = script.derived(b, ("sums", self._key), b.shape[:-3], np.int32, _sum_taps)
        self._multiply(
            self._packed_b(),
            out,
            (ending.bias, ending.factors, row_sums, column_sums),
            finish=ending.fields,
            a_zero_point=a_zero_point,
            b_zero_point=b_zero_point,
            b_zero_sum=math.prod(b.shape[-3:]) * self._b_zero_point,
        )

    def _tiling(self, columns: int) -> Tiling:
        dtype, terms = self._a.view.dtype, math.prod(self._b.shape[-3:])
        return byte_tiling(self._script, dtype, self._matrices, self._rows, columns, terms)

    def _packed_b(self) -> View:
        """Dense [*batch, N, padded K], with signed bytes."""
        b, depth = self._b, self._a.depth
        shape = _packed_shape(b, depth)
        aligned = b.offset % CHUNK_BYTES == 0
        if b.is_dense and aligned and math.prod(shape) == b.size and not _flip(b):
            return b.reshape(shape)
        pack = functools.partial(_pack, depth=depth)
        return self._script.derived(b, ("packed", self._key, depth), shape, b.dtype, pack)

    def _row_sums(self) -> View:
        """The sum of each cell's patch, which is its product with a column of ones."""
        script, taps = self._script, self._b.shape[-3:]
        ones = np.zeros(_packed_shape(self._b, self._a.depth)[-1], np.int8)
        padded = (*taps[:2], self._a.depth)
        ones[: math.prod(padded)].reshape(padded)[..., : taps[2]] = 1
        sums = script.scratch((self._layout.cells.size,), np.int32)
        column = script.table(ones[np.newaxis])
        self._multiply(column, sums, [None] * 4, finish=finish(script, sums).fields)
        return sums

    def _multiply(self, b: View, out: View, vectors: Sequence[View | None], **fields: Any) -> None:
        tiling = self._tiling(b.shape[-2])
        a_flip = 0 if tiling.reads_unsigned else _flip(self._a.view) * _EVERY_BYTE
        self._launch(tiling, b, out, vectors, b.shape[-2], a_flip=a_flip, **fields)


def multiplication_for(x: View) -> type[Multiplication]:
    return FloatMultiplication if x.dtype.kind == "f" else ByteMultiplication


def _per_word(view: View) -> int:
    """How many elements make one of `product.cl`'s words."""
    return 1 if view.dtype.kind == "f" else WORD_BYTES


def _flip(view: View) -> int:
    """What to XOR into a stored value, and take from its zero point, to make it signed."""
    return 0x80 if view.dtype.kind == "u" else 0


def numbering(shape: Shape) -> View:
    """A view of no buffer, whose offsets count in C order."""
    return View.dense(-1, np.dtype(np.uint32), shape)


def _pack(script: Script, source: View, packed: View, depth: int) -> None:
    """[..., KH, KW, C] into rows in which every tap takes `depth` elements, the rest being zero."""
    if packed.size != source.size:
        fill(script, packed, 0)
    taps = packed.split(len(packed.shape) - 1, (*source.shape[-3:-1], depth))
    copy(script, source, taps.select(whole(source.shape)), _flip(source))


def _pack_slabs(script: Script, source: View, packed: View) -> None:
    """[..., KH, KW, C, N] into rows in the order (slab, tap, channel)."""
    *batch, height, width, channels, columns = source.shape
    axis, outer = len(batch), whole(tuple(batch))
    full, rest = divmod(channels, SLAB)
    if packed.size != source.size:  # a stray NaN there would have its neighbours summed again
        fill(script, packed, 0)
    for first, count, length in ((0, full, SLAB), (full * SLAB, 1, rest)):
        span = range(first, first + count * length)
        rows = range(span.start * height * width, span.stop * height * width)
        slabs = source.select((*outer, range(height), range(width), span, range(columns)))
        target = packed.select((*outer, rows, range(columns)))
        target = target.split(axis, (count, height, width, length))
        in_source_order = [*range(axis), axis + 1, axis + 2, axis, axis + 3, axis + 4]
        copy(script, slabs.split(axis + 2, (count, length)), target.take(in_source_order))


def _add_slabs(script: Script, sums: View, out: View, ending: Finish) -> None:
    quads = ceil_div(out.shape[-1], 4)
    count = math.prod(out.shape[:-1]) * quads
    script.launch_items(
        ADD_SLABS,
        count,
        [out, sums, ending.bias],
        count=count,
        size=out.size,
        slabs=sums.shape[0],
        columns=out.shape[-1],
        quads=divisor(quads),
        out_offset=out.offset,
        finish=ending.fields,
    )


def _packed_shape(source: View, depth: int) -> Shape:
    length = math.prod(source.shape[-3:-1]) * depth
    return (*source.shape[:-3], round_up(length, CHUNK_BYTES))


def _sum_taps(script: Script, source: View, sums: View) -> None:
    sum_stored(script, source, range(len(sums.shape), len(source.shape)), sums)
