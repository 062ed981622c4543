"""Putting nodes after those whose results they read."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence


def sources_of(reads: Iterable[Iterable[str]], writes: Sequence[Iterable[str]]) -> list[set[int]]:
    """For each node, the positions of those that it reads from. A name's first maker counts."""
    makers = {name: at for at in reversed(range(len(writes))) for name in writes[at] if name}
    return [{makers[name] for name in names if name in makers} for names in reads]


def in_order(sources: Sequence[set[int]]) -> tuple[list[int], list[int]]:
    """The positions, changed no more than need be, and apart those on or after a cycle."""
    awaited, readers = list(map(len, sources)), defaultdict(list)
    for at, own in enumerate(sources):
        for source in own:
            readers[source].append(at)
    ready, order = [at for at, count in enumerate(awaited) if not count], []
    while ready:
        order.append(done := heapq.heappop(ready))
        for at in readers[done]:
            awaited[at] -= 1
            if not awaited[at]:
                heapq.heappush(ready, at)
    return order, [at for at, count in enumerate(awaited) if count]


def on_cycles(sources: Sequence[set[int]], stuck: Sequence[int]) -> list[int]:
    """Those that cannot be ordered, less those that merely follow a cycle."""
    left, readers = set(stuck), Counter(source for at in stuck for source in sources[at])
    ends = [at for at in stuck if not readers[at]]
    while ends:
        left.remove(end := ends.pop())
        for source in sources[end] & left:
            readers[source] -= 1
            if not readers[source]:
                ends.append(source)
    return sorted(left)
