"""Matrix products and convolutions, all run as batches of the product in `product.cl`."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from transom.backends.opencl.layout import Space, View, ceil_div, divisor, round_up
from transom.backends.opencl.recorders.finish import Finish, finish
from transom.backends.opencl.recorders.movement import copy, dense_output, fill
from transom.backends.opencl.recorders.reduce import sum_stored
from transom.backends.opencl.recorders.tiles import Tiling, choose_tiling
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import Fields
from transom.core.spec import Shape
from transom.core.window import whole
from transom.ops.linalg.gemmlowp import IntegerProduct
from transom.ops.linalg.matmul import Matmul, Product
from transom.ops.nn.convolution import Conv2d, Convolution
from transom.ops.nn.sliding import Sliding
from transom.ops.operation import Call

_WORD_BYTES = 4
_CHUNK_BYTES = 16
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

    def fields(self) -> Fields:
        """As the struct of this name."""
        size = self.view.dtype.itemsize
        tap_words, slidings = self.depth * size // _WORD_BYTES, (self.rows, self.columns)
        starts = (self.depth, self.pixel_pitch, self.starts.offset, *self.starts.strides)
        return {
            "height": self.height,
            "width": self.width,
            "pixel_words": self.pixel_pitch * size // _WORD_BYTES,
            "out_height": divisor(self.out_height),
            "out_width": divisor(self.out_width),
            "filter_width": divisor(self.columns.size),
            "tap_words": divisor(tap_words),
            "stride": [each.stride for each in slidings],
            "dilation": [each.dilation for each in slidings],
            "origin": [each.before for each in slidings],
            "words": self.rows.size * self.columns.size * tap_words,
            "whole_chunks": all(start * size % _CHUNK_BYTES == 0 for start in starts),
            "padding": (self.zero_point & 0xFF) * _EVERY_BYTE,
        }


class Layout(NamedTuple):
    """Where the products go. The output is dense and made of cells, each one row of one product."""

    cells: View
    """The number of each cell: [*batch, M]."""
    first_columns: View
    """Each product's first index into the bias and the factors: [*batch]."""


class Multiplication:
    """Records a batch of products of `a` and an input `b`, viewed as [*batch, N, KH, KW, C].

    `key` says how that view of b was made.
    """

    def __init__(
        self, script: Script, a: Patches, b: View, b_zero_point: int, key: Hashable, layout: Layout
    ) -> None:
        self._script, self._a, self._b, self._layout = script, a, b, layout
        self._b_zero_point, self._key = b_zero_point, key

    def record(self, out: View, ending: Finish) -> None:
        script, a, b = self._script, self._a, self._b
        tiling = self._tiling(b.shape[-4])
        a_zero_point = a.zero_point - _flip(a.view) * (not tiling.reads_unsigned)
        b_zero_point = self._b_zero_point - _flip(b)
        row_sums = self._row_sums() if b_zero_point else None
        column_sums = None
        if a_zero_point:
            column_sums = script.derived(b, ("sums", self._key), b.shape[:-3], np.int32, _sum_taps)
        self._launch(
            self._packed_b(),
            out,
            (ending.bias, ending.factors, row_sums, column_sums),
            finish=ending.fields,
            out_offset=out.offset,
            a_zero_point=a_zero_point,
            b_zero_point=b_zero_point,
            b_zero_sum=math.prod(b.shape[-3:]) * self._b_zero_point,
        )

    def _tiling(self, columns: int) -> Tiling:
        *batch, rows = self._layout.cells.shape
        dtype = self._a.view.dtype
        return choose_tiling(self._script, dtype, math.prod(batch), rows, columns)

    def _packed_b(self) -> View:
        """Dense [*batch, N, padded K], with signed bytes."""
        b, depth = self._b, self._a.depth
        shape = _packed_shape(b, depth)
        aligned = b.offset * b.dtype.itemsize % _CHUNK_BYTES == 0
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
        self._launch(column, sums, [None] * 4, finish=finish(script, sums).fields)
        return sums

    def _launch(self, b: View, out: View, vectors: Sequence[View | None], **fields: Any) -> None:
        a, (cells, first_columns) = self._a, self._layout
        *b_batch, columns, length = b.shape
        batch, rows, size = cells.shape[:-1], cells.shape[-1], b.dtype.itemsize
        starts = a.starts._replace(
            strides=tuple(stride * size // _WORD_BYTES for stride in a.starts.strides),
            offset=a.starts.offset * size // _WORD_BYTES,
        )
        b_rows = _numbering((*b_batch, columns)).take(range(len(b_batch)))
        walked = [starts, b_rows, cells.take(range(len(batch))), first_columns]
        tiling = self._tiling(columns)
        self._script.launch(
            tiling.kernel,
            math.prod(batch) * tiling.groups(rows, columns),
            [out, a.view, b, *vectors],
            rows=rows,
            columns=columns,
            row_tiles=divisor(ceil_div(rows, tiling.rows)),
            column_tiles=divisor(ceil_div(columns, tiling.columns)),
            out_cells=cells.strides[-1],
            b_offset=b.offset * size // _WORD_BYTES,
            b_words=length * size // _WORD_BYTES,
            a_flip=0 if tiling.reads_unsigned else _flip(a.view) * _EVERY_BYTE,
            patches=a.fields(),
            batch=Space.of([view.broadcast(batch) for view in walked], in_order=True).walk(),
            **fields,
        )


def _flip(view: View) -> int:
    """What to XOR into a stored value, and take from its zero point, to make it signed."""
    return 0x80 if view.dtype.kind == "u" else 0


def _numbering(shape: Shape) -> View:
    """A view of no buffer, whose offsets count in C order."""
    return View.dense(-1, np.dtype(np.uint32), shape)


def _padded_channels(script: Script, x: View) -> View:
    """`x`, or a copy: dense, with its last axis padded to whole words or, if long, whole chunks.

    What the padding holds does not matter, because it meets zeros in the right operand.
    """
    *outer, depth = x.shape
    alignment = 1
    if x.dtype.itemsize == 1:
        alignment = _CHUNK_BYTES if depth > _CHUNK_BYTES else _WORD_BYTES
    if x.is_dense and depth % alignment == 0 and x.offset % alignment == 0:
        return x.reshape(x.shape)
    padded = script.scratch((*outer, round_up(depth, alignment)), x.dtype)
    copy(script, x, padded.select(whole(x.shape)))
    return padded


def _pack(script: Script, source: View, packed: View, depth: int) -> None:
    """[..., KH, KW, C] into rows in which every tap takes `depth` elements, the rest being zero."""
    if packed.size != source.size:
        fill(script, packed, 0)
    taps = packed.split(len(packed.shape) - 1, (*source.shape[-3:-1], depth))
    copy(script, source, taps.select(whole(source.shape)), _flip(source))


def _packed_shape(source: View, depth: int) -> Shape:
    length = math.prod(source.shape[-3:-1]) * depth
    return (*source.shape[:-3], round_up(length, _CHUNK_BYTES // source.dtype.itemsize))


def _sum_taps(script: Script, source: View, sums: View) -> None:
    sum_stored(script, source, range(len(sums.shape), len(source.shape)), sums)


@RECORDERS.register(Matmul)
def _matmul(script: Script, call: Call[Product], inputs: Views, outputs: Views) -> None:
    params, a, b = call.params, _padded_channels(script, inputs[0]), inputs[1]
    *b_batch, first, second = range(len(b.shape))
    b = b.take([*b_batch, first, second] if params.transpose_b else [*b_batch, second, first])
    b = b.split(second, (1, 1, b.shape[-1]))
    cells = outputs[0].shape[:-1]
    if math.prod(b.shape[:-4]) == 1:  # one b for all: the batch is just more rows
        cells = (*[1] * len(b_batch), math.prod(cells))
        a = a.reshape((cells[-1], a.shape[-1]))
    rows, depth = a.shape[-2:]
    starts = a.take(range(len(a.shape) - 2)).broadcast(cells[:-1])
    patches = Patches(a, call.inputs[0].zero_point, depth, starts, 1, rows, depth, 1, rows)
    layout = Layout(_numbering(cells), _numbering(()))
    stage = params.stage if isinstance(params, IntegerProduct) else None
    product = Multiplication(
        script, patches, b, call.inputs[1].zero_point, params.transpose_b, layout
    )
    with dense_output(script, outputs[0]) as out:
        product.record(out, finish(script, out, inputs[2:], stage))


@RECORDERS.register(Conv2d)
def _conv2d(script: Script, call: Call[Convolution], inputs: Views, outputs: Views) -> None:
    params, groups = call.params, call.params.groups
    _, height, width, channels = inputs[0].shape
    images, out_height, out_width, filters = outputs[0].shape
    x = _padded_channels(script, inputs[0].split(3, (groups, channels // groups)))
    depth, starts = x.shape[-1], x.take([3]).broadcast((groups,))
    patches = Patches(
        x,
        call.inputs[0].zero_point,
        depth,
        starts,
        height,
        width,
        groups * depth,
        out_height,
        out_width,
        params.rows,
        params.columns,
    )
    cells = _numbering((images * out_height * out_width, groups)).take([1, 0])
    layout = Layout(cells, _numbering((groups, filters // groups)).take([0]))
    weights = inputs[1].split(0, (groups, filters // groups))
    product = Multiplication(script, patches, weights, call.inputs[1].zero_point, "conv2d", layout)
    with dense_output(script, outputs[0]) as out:
        ending = finish(script, out, inputs[2:], params.stage, low=params.low, high=params.high)
        product.record(out, ending)
