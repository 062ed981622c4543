"""The published figures follow from the tables, and a table keeps what a run measured."""

from bench import publish, report
from bench.harness import OURS, Case, Result, Sample
from bench.publish import tables


def test_the_chart_and_the_headlines_are_those_of_the_tables():
    for path, text in publish.summaries().items():
        assert path.read_text() == text, f"{path.name} is stale: run python -m bench.publish"


def test_a_table_gives_back_its_ratios_and_names_wrong_peers():
    seconds = {OURS: 2.0, "slow, exact": 6.0, "quick 1.5": 1.0, "other": 3.0}
    result = Result(Case("add u8", dict, 4, "slow"), 1_234_567, 0, "")
    result.samples = {name: [Sample(each, {"p99_ms": each})] for name, each in seconds.items()}
    result.excluded = {"sloppy": "3 of 4 values differ"}
    text = tables.write(
        {"hardware": {"cores": 2}, "versions": {}, "cases": [report.record(result)]}
    )

    (row,) = tables.parse(text)
    assert row == ("add u8", 1_234_000, {"slow, exact": 3.0, "quick 1.5": 0.5, "other": 1.5})
    assert (row.ratio(), row.ratio("slow")) == (0.5, 3.0)
    assert "| slow, exact | 3.00 | 4 **missed** |" in text
    assert "sloppy: 3 of 4 values differ" in text
    assert "| add u8 | 2.0 | 6.0 | 1.0 | 3.0 |" in text
