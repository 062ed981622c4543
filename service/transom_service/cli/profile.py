"""A run's profile as a table."""

from __future__ import annotations

from collections import defaultdict

from transom.core.info import Info


def format_profile(info: Info) -> str:
    """The nodes in the order that they ran, and then the totals, with the slowest last."""
    rows = info.profile or []
    total = sum(row.ms for row in rows)
    times = defaultdict(list)
    for row in rows:
        times[row.implementation].append(row.ms)
    width = max(map(len, ["implementation", *times]))
    shapes = ["x".join(map(str, row.shape)) for row in rows]
    shape_width = max(map(len, ["output", *shapes]))

    def line(ms: float, implementation: str, rest: str) -> str:
        return f"{ms:9.3f} {ms / (total or 1):6.1%}  {implementation:{width}}  {rest}"

    head = f"{'ms':>9} {'share':>6}  {'implementation':{width}}"
    lines = [f"{head}  {'output':{shape_width}}  node"]
    for row, shape in zip(rows, shapes, strict=True):
        lines.append(line(row.ms, row.implementation, f"{shape:{shape_width}}  {row.node}"))
    lines += ["", f"{head}  nodes"]
    for name, each in sorted(times.items(), key=lambda entry: sum(entry[1])):
        lines.append(line(sum(each), name, str(len(each))))
    return "\n".join([*lines, line(total, "total", f"{len(rows)} on {', '.join(info.devices)}")])
