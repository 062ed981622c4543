"""What `transom check` prints."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from transom_service.cli.checker import Host, Report, Tally, check


def check_and_show(host: Host, kernels: Sequence[str], devices: Sequence[str], seed: int) -> bool:
    """Check with a progress bar on a terminal's stderr, print the table, and say if all agreed."""
    stderr = Console(stderr=True)
    with Progress(console=stderr, transient=True, disable=not stderr.is_terminal) as progress:
        task = progress.add_task("opening devices", total=1)

        def advance(kernel: str, share: float) -> None:
            progress.update(task, description=f"{kernel:<28}", completed=share)

        report = check(host, kernels, devices, seed, advance)
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = 40 + 32 * len(report.devices)  # a log has no edge to wrap at
    console.print(_table(report))
    for line in _footnotes(report):
        console.print(line, soft_wrap=True)
    return report.ok


def _table(report: Report) -> Table:
    table = Table("kernel", *report.devices, box=box.SIMPLE_HEAD, show_edge=False)
    for kernel in dict.fromkeys(kernel for kernel, _ in report.tallies):
        table.add_row(kernel, *(_cell(report.tallies[kernel, each]) for each in report.devices))
    return table


def _cell(tally: Tally) -> Text:
    if tally.differences:
        return Text(f"{len(tally.differences)} of {tally.total} DIFFER", "bold red")
    if not tally.passed:
        return Text("refused", "dim")
    refused = f", {len(tally.refusals)} refused" if tally.refusals else ""
    return Text(f"{tally.passed} ok{refused}", "yellow" if refused else "green")


def _footnotes(report: Report) -> Iterator[str]:
    yield ""
    yield from (f"{device} is {name}" for device, name in report.devices.items())
    yield from (f"{backend} is unavailable: {why}" for backend, why in report.unavailable.items())
    for (kernel, device), tally in report.tallies.items():
        if tally.refusals and tally.passed:
            yield f"{device} refused some of {kernel}: {tally.refusals[0]}"
    for (kernel, device), tally in report.tallies.items():
        if tally.differences:
            yield f"{device} DIFFERS in {kernel}: {tally.differences[0]}"
    yield f"fingerprint: {report.digest.hexdigest()}"
    tallies = report.tallies.values()
    yield (
        f"{'PASSED' if report.ok else 'FAILED'}: {sum(t.passed for t in tallies)} cases agree with "
        f"the reference, {sum(len(t.differences) for t in tallies)} differ, "
        f"{sum(len(t.refusals) for t in tallies)} were refused"
    )
