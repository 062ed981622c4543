"""The cpu backend's loops, built from kernels/native."""

from collections.abc import Sequence
from enum import Enum

from transom.dtypes import HostArray

def supported_isas() -> list[str]:
    """The ISAs that this CPU can run, best last."""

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

class Map(Kernel):
    """An element-wise kernel from micro/, whose inputs broadcast to its output."""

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
    multipliers: Sequence[int]
    shifts: Sequence[int]
    scales: Sequence[float]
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
