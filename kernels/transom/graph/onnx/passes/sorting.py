"""Putting nodes after those that they read."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Sequence

from transom.graph.onnx.model import Operator


def in_order(operators: Sequence[Operator]) -> list[Operator]:
    """A sorted list stays as it is. The nodes of a cycle come last, to be refused one by one."""
    makers = {name: at for at, each in reversed([*enumerate(operators)]) for name in each.outputs}
    makers.pop("", None)
    awaited = [{makers[name] for name in each.inputs if name in makers} for each in operators]
    readers = defaultdict(list)
    for at, sources in enumerate(awaited):
        for source in sources:
            readers[source].append(at)
    ready, order = [at for at, sources in enumerate(awaited) if not sources], []
    while ready:
        order.append(done := heapq.heappop(ready))
        for at in readers[done]:
            awaited[at].remove(done)
            if not awaited[at]:
                heapq.heappush(ready, at)
    order += (at for at, sources in enumerate(awaited) if sources)
    return [operators[at] for at in order]
