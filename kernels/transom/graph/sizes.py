"""Sizes that a graph leaves open, and arithmetic on them.

An `OpenSize` is a polynomial in dimensions of the graph's values, and in floor quotients, minima
and maxima of other sizes. It has one normal form, so equal sizes compare equal, factors cancel,
and a result that no longer depends on anything is a plain `int`.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from transom.core.spec import MAX_ELEMENTS
from transom.errors import IncompatibleShapesError, InvalidGraphError

_MOST_PARTS = 256
_LARGEST_FACTOR = 1 << 128


class Dimension(NamedTuple):
    """An axis of a value, by the value's number."""

    value: int
    axis: int


class Applied(NamedTuple):
    """What no polynomial expresses: `div`, `min` or `max` of two sizes."""

    function: str
    a: Size
    b: Size


_Powers: TypeAlias = frozenset[tuple[Dimension | Applied, int]]
_Terms: TypeAlias = Mapping[_Powers, int]
_ONE: _Powers = frozenset()


class TooIntricateError(InvalidGraphError):
    """A size has too many parts to be worth keeping as a formula."""


class OpenSize:
    """A whole number known once the inputs' shapes are. It takes `+`, `-`, `*`, `//` and `%`."""

    __slots__ = ("_hash", "bounds", "dimensions", "parts", "terms")

    def __init__(self, terms: _Terms) -> None:
        self.terms = terms
        """The factor of each product of powers."""
        atoms = [(atom, power) for powers in terms for atom, power in powers]
        inner = [s for atom, _ in atoms if isinstance(atom, Applied) for s in (atom.a, atom.b)]
        nested = [size for size in inner if isinstance(size, OpenSize)]
        self.parts: int = sum(power for _, power in atoms) + sum(size.parts for size in nested)
        if self.parts > _MOST_PARTS or max(map(abs, terms.values())) > _LARGEST_FACTOR:
            raise TooIntricateError(f"a size has more than {_MOST_PARTS} parts, or is too large")
        own = frozenset(atom for atom, _ in atoms if isinstance(atom, Dimension))
        self.dimensions: frozenset[Dimension] = own.union(*(size.dimensions for size in nested))
        spans = [_term_bounds(powers, factor) for powers, factor in terms.items()]
        self.bounds: tuple[int, int] = sum(s[0] for s in spans), sum(s[1] for s in spans)
        self._hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, OpenSize) and self.terms == other.terms)

    def __repr__(self) -> str:
        return "null"

    def __add__(self, other: Size) -> Size:
        return _summed([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Size) -> Size:
        return _summed(
            (frozenset((Counter(dict(ours)) + Counter(dict(theirs))).items()), m * n)
            for ours, m in self.terms.items()
            for theirs, n in _terms(other).items()
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _quotient(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _quotient(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self


Size: TypeAlias = int | OpenSize
Sizes: TypeAlias = tuple[Size, ...]


def dimension(value: int, axis: int) -> OpenSize:
    return _atom(Dimension(value, axis))


def bounds(size: Size) -> tuple[int, int]:
    """Numbers that the size cannot be below and above."""
    return size.bounds if isinstance(size, OpenSize) else (size, size)


def minimum(a: Size, b: Size) -> Size:
    low, high = bounds(a - b)
    return a if high <= 0 else b if low >= 0 else _atom(Applied("min", a, b))


def maximum(a: Size, b: Size) -> Size:
    low, high = bounds(a - b)
    return b if high <= 0 else a if low >= 0 else _atom(Applied("max", a, b))


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def exact_quotient(a: Size, b: Size) -> Size | None:
    """`a / b`, if that is whole whatever the dimensions are."""
    if b == 0:
        return None
    divisor, n = max(_terms(b).items(), key=lambda term: len(term[0]))
    needed = Counter(dict(divisor))
    guess = _summed(
        (frozenset((powers - needed).items()), m // n)
        for powers, m in ((Counter(dict(each)), m) for each, m in _terms(a).items())
        if powers >= needed
    )
    return guess if guess * b == a else None


def evaluate(size: Size, length: Callable[[Dimension], Size]) -> Size:
    """The size with each dimension replaced by its length, which may itself be open."""
    if not isinstance(size, OpenSize):
        return size
    total: Size = 0
    for powers, factor in size.terms.items():
        term: Size = factor
        for atom, power in powers:
            if isinstance(atom, Dimension):
                base = length(atom)
            else:
                base = FUNCTIONS[atom.function](evaluate(atom.a, length), evaluate(atom.b, length))
            for _ in range(power):
                term = term * base
        total = total + term
    return total


def open_sizes(param: object) -> Iterator[OpenSize]:
    """Those in a param's value, which may be lists within lists."""
    if isinstance(param, OpenSize):
        yield param
    elif isinstance(param, list | tuple):
        for entry in param:
            yield from open_sizes(entry)


def map_sizes(param: Any, change: Callable[[OpenSize], Any]) -> Any:
    """A param's value with each open size changed, and tuples for its lists."""
    if isinstance(param, list | tuple):
        return tuple([map_sizes(entry, change) for entry in param])
    return change(param) if isinstance(param, OpenSize) else param


def _quotient(a: Size, b: Size) -> Size:
    if b == 0:
        raise IncompatibleShapesError("a size is divided by 0")
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    if isinstance(b, OpenSize):
        return _atom(Applied("div", a, b))
    whole = _summed((powers, n // b) for powers, n in _terms(a).items() if not (powers and n % b))
    rest = a - whole * b
    low, high = (end // b for end in bounds(rest))
    return whole + (low if low == high else _atom(Applied("div", rest, b)))


FUNCTIONS: Mapping[str, Callable[[Size, Size], Size]] = {
    "add": operator.add,
    "mul": operator.mul,
    "div": _quotient,
    "min": minimum,
    "max": maximum,
}


def _atom(atom: Dimension | Applied) -> OpenSize:
    return OpenSize({frozenset([(atom, 1)]): 1})


def _terms(size: Size) -> _Terms:
    return size.terms if isinstance(size, OpenSize) else {_ONE: operator.index(size)}


def _summed(terms: Iterable[tuple[_Powers, int]]) -> Size:
    totals: dict[_Powers, int] = {}
    for powers, factor in terms:
        totals[powers] = totals.get(powers, 0) + factor
    totals = {powers: factor for powers, factor in totals.items() if factor}
    return OpenSize(totals) if totals.keys() - {_ONE} else totals.get(_ONE, 0)


def _term_bounds(powers: _Powers, factor: int) -> tuple[int, int]:
    span = factor, factor
    for atom, power in powers:
        other = _atom_bounds(atom)
        for _ in range(power):
            corners = [math.prod((m, n)) for m in span for n in other]
            span = min(corners), max(corners)
    return span


def _atom_bounds(atom: Dimension | Applied) -> tuple[int, int]:
    if isinstance(atom, Dimension):
        return 0, MAX_ELEMENTS
    (a_low, a_high), (b_low, b_high) = bounds(atom.a), bounds(atom.b)
    if atom.function != "div":
        pick = min if atom.function == "min" else max
        return pick(a_low, b_low), pick(a_high, b_high)
    divisors = [n for n in (b_low, b_high, 1, -1) if n and b_low <= n <= b_high]
    corners = [m // n for m in (a_low, a_high) for n in divisors]
    return min(corners), max(corners)
