"""The cpu backend's loops, built from kernels/native."""

from collections.abc import Sequence
from enum import Enum

from transom.core.dtypes import HostArray

def supported_isas() -> list[str]:
    """The ISAs that this CPU can run, best last. Asks the system for AMX, if the CPU has it."""

def has_isa(name: str, /) -> bool:
    """Whether the name is among `supported_isas()`. Only "amx" asks the system for anything."""

class Type(Enum):
    """How elements are stored."""

    U8 = 0
    S8 = 1
    U16 = 2
    S16 = 3
    U32 = 4
    S32 = 5
    S64 = 6
    F16 = 7
    F32 = 8

class Target:
    """Which instructions, and how many threads, a kernel may use."""

    window_bytes: int
    """The least work that is handed to another thread. No result depends on it."""
    streaming_bytes: int
    """The size of job from which outputs bypass the cache. No result depends on it."""

    def __init__(self, isa: str, threads: int, /) -> None: ...
    @property
    def isa(self) -> str: ...
    @property
    def lane_isa(self) -> str:
        """The ISA of all but the products: `avx2` or `neon` for the tiers above them."""
    @property
    def threads(self) -> int: ...

class Kernel:
    """A call with all but its data resolved. Threads may share it."""

    def run(
        self, inputs: Sequence[HostArray], outputs: Sequence[HostArray], memos: object, /
    ) -> int:
        """Fill the outputs and return the number of windows, or raise `ValueError` on a misfit."""

class RowOperation:
    """An element-wise micro-kernel, found by its name and types, with its constants."""

    def __init__(
        self,
        target: Target,
        name: str,
        inputs: Sequence[Type],
        output: Type,
        floats: Sequence[float],
        integers: Sequence[int],
        table: bytes,
        /,
    ) -> None: ...

class Map(Kernel):
    """An element-wise kernel, whose inputs broadcast to its output."""

    def __init__(self, target: Target, operation: RowOperation, /) -> None: ...

class Block:
    """A box of an output, and the conversion that its input needs, if any."""

    def __init__(
        self, start: Sequence[int], shape: Sequence[int], conversion: RowOperation | None, /
    ) -> None: ...

class Assemble(Kernel):
    """Fills the first blocks from the inputs in turn, and the rest with the element `fill`."""

    def __init__(self, target: Target, blocks: Sequence[Block], fill: bytes, /) -> None: ...

class StridedCopy(Kernel):
    """Output axis i walks input axis `axes[i]` from `starts[i]` by `steps[i]`."""

    def __init__(
        self, target: Target, axes: Sequence[int], starts: Sequence[int], steps: Sequence[int], /
    ) -> None: ...

class ChunkedReduce(Kernel):
    """Both phases of a long reduction. `rest` serves a last chunk that is shorter than `length`."""

    def __init__(
        self,
        axis: int,
        length: int,
        chunks: Reduce,
        rest: Reduce,
        combine: Reduce,
        totals_shape: Sequence[int],
        itemsizes: Sequence[int],
        /,
    ) -> None: ...

class IntegralImage(Kernel):
    def __init__(self, target: Target, /) -> None: ...

class Softmax(Kernel):
    """f32 uses `beta`, and 8 bits what follows it."""

    def __init__(
        self,
        target: Target,
        type: Type,
        axis: int,
        beta: float,
        out_factor: float,
        zero_point: int,
        weights: Sequence[int],
        /,
    ) -> None: ...

class TopK(Kernel):
    """The elements with the highest s32 keys, as many as the outputs hold."""

    def __init__(self, target: Target, keys: RowOperation, axis: int, /) -> None: ...

class PoolAxis:
    def __init__(self, size: int, stride: int, before: int, after: int, /) -> None: ...

class Pooling(Kernel):
    """Folds each window. For a sum, the divisor is worked into the constants of `finish`."""

    def __init__(
        self,
        target: Target,
        fold: Fold,
        finish: RowOperation | None,
        rows: PoolAxis,
        columns: PoolAxis,
        exclude_padding: bool,
        /,
    ) -> None: ...

class ResizeTaps:
    """The bytes of two int32 arrays and a float32 one."""

    def __init__(self, first: bytes, second: bytes, weights: bytes, /) -> None: ...

class Resize(Kernel):
    def __init__(
        self, target: Target, type: Type, bilinear: bool, rows: ResizeTaps, columns: ResizeTaps, /
    ) -> None: ...

class Fold:
    """A reduction's micro-kernel. Only a quantized product uses the scale and zero point."""

    def __init__(
        self, target: Target, name: str, input: Type, total: Type, scale: float, zero_point: int, /
    ) -> None: ...

class ChunkStarts:
    def __init__(self, chunks: int, chunk_elements: int, axis_elements: int, /) -> None: ...

class Reduce(Kernel):
    """Outputs the finished totals, if there is a `finish`, and then any indices.

    With `starts`, the inputs are the extremes of chunks and their indices within those.
    """

    def __init__(
        self,
        target: Target,
        fold: Fold,
        axes: Sequence[int],
        along_rows: bool,
        finish: RowOperation | None,
        starts: ChunkStarts | None,
        /,
    ) -> None: ...

def product_methods(target: Target, /) -> list[str]:
    """The ways in which the target's ISA can compute a product."""

class Encoding:
    """A byte stands for `(byte ^ flip) - zero`."""

    def __init__(self, flip: int, zero: int, /) -> None: ...

class Taps:
    """A filter's geometry along one axis."""

    def __init__(self, count: int, stride: int, dilation: int, padding: int, /) -> None: ...

class Recipe:
    """What is known of a product before its operands are; see gemm/driver.h."""

    input_encoding: Encoding
    weight_encoding: Encoding
    vertical: Taps
    horizontal: Taps
    grouped: bool
    output: Type
    in_floats: bool
    factors: Sequence[int]
    terms: Sequence[int]
    zero_point: int
    low: int
    high: int
    least: float
    greatest: float

class Pack(Kernel):
    """From b [..., K, N] to bytes [..., 1, packed_bytes(K, N)], aligned to a cache line."""

    def __init__(self, target: Target, method: str, recipe: Recipe, /) -> None: ...
    def packed_bytes(self, depth: int, columns: int, /) -> int:
        """0 for a shape that the method refuses."""

class Multiply(Kernel):
    """From x [..., images, H, W, C], b and perhaps a bias to [..., images, OH, OW, N]."""

    def __init__(self, target: Target, method: str, recipe: Recipe, packed: bool, /) -> None: ...
