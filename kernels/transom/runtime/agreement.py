"""Comparing a result with the definition's reference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.backends.reference import evaluate
from transom.core.dtypes import HostArray
from transom.ops.operation import Call


def difference(got: HostArray, want: HostArray) -> str | None:
    """Where `got` first departs from `want` by a bit, or None. Any NaN matches any other."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{list(got.shape)} instead of {want.dtype}{list(want.shape)}"
    same = got == want
    if got.dtype.kind == "f":
        same &= np.signbit(got) == np.signbit(want)
        same |= np.isnan(got) & np.isnan(want)
    wrong = np.argwhere(~same)
    if not len(wrong):
        return None
    index = tuple(wrong[0].tolist())
    return (
        f"{len(wrong)} of {got.size} differ, first at {list(index)}: {got[index]} for {want[index]}"
    )


def difference_from_reference(
    call: Call[Any], inputs: Sequence[HostArray], outputs: Sequence[HostArray]
) -> str | None:
    """How `outputs` depart from the reference, or None."""
    pairs = zip(outputs, evaluate(call, inputs), strict=True)
    return next(filter(None, (difference(got, want) for got, want in pairs)), None)
