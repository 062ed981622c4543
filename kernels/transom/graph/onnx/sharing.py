"""One constant for each of a model's arrays, however many steps and graphs read it.

The importer never changes an array, so the same view of the same living array has the same values.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple

from transom.core.cache import Memo
from transom.core.dtypes import HostArray
from transom.core.storage import owner
from transom.core.tensor import Tensor, wrap

_LEAST_SHARED_BYTES = 4096


class _Copy(NamedTuple):
    """It keeps neither the model's array nor the constant alive."""

    source: weakref.ref[HostArray]
    data: weakref.ref[Any]
    memo: weakref.ref[Memo]


_copies: dict[Hashable, _Copy] = {}
_sources: weakref.WeakKeyDictionary[Memo, weakref.ref[HostArray]] = weakref.WeakKeyDictionary()


def find(source: Tensor) -> Tensor | None:
    """The constant that was made of these values, if a graph still has it."""
    if source.nbytes < _LEAST_SHARED_BYTES or (copy := _copies.get(_key(source))) is None:
        return None
    data, memo = copy.data(), copy.memo()
    if copy.source() is not owner(source.numpy()) or data is None or memo is None:
        return None
    return wrap(source.spec, data, memo=memo)


def remember(source: Tensor, constant: Tensor) -> Tensor:
    if source.nbytes >= _LEAST_SHARED_BYTES and (memo := constant._memo) is not None:
        key = _key(source)
        _sources[memo] = weakref.ref(owner(source.numpy()))
        forgetting = weakref.ref(memo, lambda _: _copies.pop(key, None))
        _copies[key] = _Copy(_sources[memo], weakref.ref(constant._data), forgetting)
    return constant


def is_shared(constant: Tensor) -> bool:
    """Whether the next graph to read its source would get this same constant."""
    source = None if constant._memo is None else _sources.get(constant._memo)
    return source is not None and source() is not None


def _key(source: Tensor) -> Hashable:
    array = source.numpy()
    return id(owner(array)), array.ctypes.data, array.strides, source.spec
