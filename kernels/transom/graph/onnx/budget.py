"""The limits on what an import may spend."""

from __future__ import annotations

from collections.abc import Callable

from transom.core.mapped import Spool
from transom.core.stopping import RESERVE, checkpoint
from transom.core.tensor import Tensor, spooled_constant
from transom.errors import Error
from transom.graph.onnx import sharing
from transom.graph.structure import LimitError

_GROWTH = 8
_FREE_BYTES = 64 << 20
_SMALL_BYTES = 32 << 10
_UNRESERVED_BYTES = 1 << 20


class Stopped(Exception):  # noqa: N818 - it is no fault
    """Carries the job's own error past the handlers that would blame a node for it."""

    def __init__(self, reason: Error) -> None:
        self.reason = reason


class Budget:
    """The bytes of constants that an import may read or make: a small file must not buy much."""

    def __init__(self, model_bytes: int) -> None:
        self._bytes_left = _GROWTH * model_bytes + _FREE_BYTES
        self._made = self._reserved = self._refundable = 0

    def read(self, nbytes: int) -> None:
        """Count the constants that a node is about to read."""
        self._charge(nbytes)
        self._refundable = nbytes

    def refund(self, nbytes: int) -> None:
        """The node made no copy of so many of them."""
        nbytes = min(nbytes, self._refundable)
        self._refundable -= nbytes
        self._bytes_left += nbytes

    def make(self, nbytes: int) -> None:
        self._made += nbytes
        if self._made > self._reserved + _UNRESERVED_BYTES:
            self._reserved = self._made
            ask_job(RESERVE.get(), 2 * self._made)  # the graph keeps a copy
        self._charge(nbytes)

    def affords(self, nbytes: int) -> bool:
        """Whether to make a constant now. One that is too large is better made by each run."""
        return nbytes <= _SMALL_BYTES or 8 * nbytes <= self._bytes_left - _FREE_BYTES

    def freeze(self, source: Tensor, spool: Spool) -> Tensor:
        """A constant for the builder, which other steps and graphs may have too."""
        if (known := sharing.find(source)) is None:
            return sharing.remember(source, spooled_constant(source, spool))
        self.refund(known.nbytes)
        return known

    def _charge(self, nbytes: int) -> None:
        ask_job(checkpoint)
        self._bytes_left -= nbytes
        if self._bytes_left < 0:
            raise LimitError(
                f"the constants that its nodes use pass {_GROWTH} times the model's size"
            )


def ask_job(check: Callable[..., None], *arguments: int) -> None:
    """Calls one of the job's checks, whose refusal is no node's fault."""
    try:
        check(*arguments)
    except Error as error:
        raise Stopped(error) from None
