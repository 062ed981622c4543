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
