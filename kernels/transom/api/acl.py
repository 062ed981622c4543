"""The Arm Compute Library's functions, and the calls that take their place."""

from __future__ import annotations

import functools
import re
import tomllib
from importlib import resources
from typing import NamedTuple

from transom.ops.registry import KERNELS


class Equivalent(NamedTuple):
    topic: str
    functions: tuple[str, ...]
    """ACL's names. One may end in a mode, as `NEPoolingLayer(L2)` does."""
    code: str

    @property
    def kernels(self) -> list[str]:
        """Those that the code calls, once for each call."""
        return [name for name in re.findall(r"(\w+)\(", self.code) if name in KERNELS]


@functools.cache
def equivalents() -> tuple[Equivalent, ...]:
    topics = tomllib.loads(resources.files(__package__).joinpath("acl.toml").read_text("utf-8"))
    return tuple(
        Equivalent(topic, tuple(names.split()), code)
        for topic, rows in topics.items()
        for names, code in rows.items()
    )


def find_equivalents(name: str) -> list[Equivalent]:
    """Those of a function and its modes, by its name for any of ACL's backends."""
    spellings = {_stem(name), _stem("NE" + name)}
    return [row for row in equivalents() if not spellings.isdisjoint(map(_stem, row.functions))]


def _stem(name: str) -> str:
    return re.sub(r"^(ne|cl|gc|cpp)|layer|kernel|\(.*", "", name.lower())
