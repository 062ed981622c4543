"""An SVG with a dot for each case, on a logarithmic axis."""

from __future__ import annotations

import html
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence

_LEFT, _OCTAVE, _PITCH, _LOWEST, _HIGHEST = 220, 90, 19, -2, 4
_AHEAD, _BEHIND = "#1f6fb2", "#d9480f"


def svg(groups: Mapping[str, Sequence[float]]) -> Iterator[str]:
    width, bottom = _x(2.0**_HIGHEST) + 40, 36 + _PITCH * len(groups)
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{bottom + 24}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
    )
    title = "Speed over the fastest peer on two cores: a dot for each case, a bar for their mean"
    yield f'<text x="{_LEFT - 40}" y="18">{title}</text>'
    for power in range(_LOWEST, _HIGHEST + 1):
        x, label = _x(2.0**power), f"{2.0**power:g}x" + "+" * (power == _HIGHEST)
        yield f'<path d="M{x:.0f} 28V{bottom}" stroke="{"#ddd" if power else "#333"}"/>'
        yield f'<text x="{x:.0f}" y="{bottom + 16}" text-anchor="middle">{label}</text>'
    for index, (label, ratios) in enumerate(groups.items()):
        y = 42 + _PITCH * index
        yield f'<text x="{_LEFT - 12}" y="{y + 4}" text-anchor="end">{html.escape(label)}</text>'
        for ratio in ratios:
            colour = _AHEAD if ratio >= 1 else _BEHIND
            yield f'<circle cx="{_x(ratio):.1f}" cy="{y}" r="4" fill="{colour}" opacity=".55"/>'
        mean = _x(statistics.geometric_mean(ratios))
        yield f'<path d="M{mean:.1f} {y - 7}v14" stroke="black" stroke-width="2"/>'
    yield "</svg>\n"


def _x(ratio: float) -> float:
    return _LEFT + _OCTAVE * (min(max(math.log2(ratio), _LOWEST), _HIGHEST) - _LOWEST)
