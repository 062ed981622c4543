"""Progress bars for long transfers."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from transom.core.progress import REPORTER, Chunks


@contextlib.contextmanager
def progress_bars() -> Iterator[None]:
    """Draw them on standard error meanwhile, if that is a terminal."""
    token = REPORTER.set(_draw if sys.stderr.isatty() else None)
    try:
        yield
    finally:
        REPORTER.reset(token)


def _draw(chunks: Chunks, label: str, total: int) -> Chunks:
    from rich import console, progress  # commands start faster without it

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    terminal = console.Console(stderr=True)
    with progress.Progress(*columns, console=terminal, redirect_stdout=False) as bars:
        task = bars.add_task("".join(filter(str.isprintable, label)), total=total)
        for chunk in chunks:
            yield chunk
            bars.advance(task, len(chunk))
