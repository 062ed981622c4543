"""Comparing a result with the definition's reference, exactly or within its tolerance."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.backends.reference import evaluate
from transom.core.dtypes import HostArray
from transom.ops.operation import Call, Tolerance


def difference(got: HostArray, want: HostArray, tolerance: Tolerance | None = None) -> str | None:
    """Where `got` first departs from `want`, or None. Without a tolerance the bits must match.

    Any NaN matches any other.
    """
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{list(got.shape)} instead of {want.dtype}{list(want.shape)}"
    same = got == want
    if got.dtype.kind == "f":
        same &= (np.signbit(got) == np.signbit(want)) | (tolerance is not None)
        same |= np.isnan(got) & np.isnan(want)
    if tolerance is not None and any(tolerance):
        with np.errstate(invalid="ignore"):
            wide = want.astype(np.float64)
            near = np.abs(got - wide) <= tolerance.abs + tolerance.rel * np.abs(wide)
        same |= near & np.isfinite(wide)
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
    """How `outputs` break the call's promise, or None if they keep it."""
    tolerance = call.operation.tolerance(call, inputs)
    pairs = zip(outputs, evaluate(call, inputs), strict=True)
    return next(filter(None, (difference(got, want, tolerance) for got, want in pairs)), None)
