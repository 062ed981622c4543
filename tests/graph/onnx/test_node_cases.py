"""The onnx package's node tests, against what docs/onnx.md says of them."""

import random
import re
import warnings
from fnmatch import fnmatch

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from support.graphs import GRAPH_TARGETS, run_graph
from support.programs import ROOT
from transom.errors import Error
from transom.graph import import_onnx
from transom.graph.onnx.convert import OPERATORS

DOCS = (ROOT / "docs" / "onnx.md").read_text()
TYPES = "FLOAT16 FLOAT DOUBLE BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32"
ORDINARY = {getattr(TensorProto, name) for name in TYPES.split()}
SAMPLE = {"reference": 80, "opencl": 30}


def listed(outcome):
    """The patterns of names in the rows of the docs' table that have this outcome."""
    rows = (row.split("|") for row in DOCS.splitlines() if row.startswith("| `"))
    return [p for row in rows if row[2].strip() == outcome for p in re.findall("`(.+?)`", row[1])]


def matches(name, patterns):
    return any(fnmatch(name, pattern) for pattern in patterns)


def is_ordinary(case):
    ports = *case.model.graph.input, *case.model.graph.output
    return all(port.type.tensor_type.elem_type in ORDINARY for port in ports)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return {case.name.removeprefix("test_"): case for case in collect_testcases(None)}


@pytest.fixture(scope="module")
def passing(cases):
    others = listed("refused") + listed("differs")
    return [case for name, case in cases.items() if is_ordinary(case) and not matches(name, others)]


def as_array(value):
    return np.asarray(numpy_helper.to_array(value) if isinstance(value, TensorProto) else value)


def results(case, target="cpu", fed=None):
    """With the inputs after the first `fed` as initializers, as real models have them."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    values = dict(zip((port.name for port in model.graph.input), case.data_sets[0][0], strict=True))
    if fed is not None:
        for name in list(values)[fed:]:
            model.graph.initializer.append(
                numpy_helper.from_array(as_array(values.pop(name)), name)
            )
        del model.graph.input[fed:]
    graph = import_onnx(model.SerializeToString())
    return run_graph(target, graph, {name: as_array(x) for name, x in values.items()}).values()


def outcome(case, fed=None):
    try:
        outputs = results(case, fed=fed)
    except Error:
        return "refused"
    for got, want in zip(outputs, map(as_array, case.data_sets[0][1]), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), case.name
        if not np.allclose(got, want, case.rtol, case.atol, equal_nan=True):
            return "differs"
    return "passes"


def test_with_all_inputs_fed_each_case_does_as_documented(cases, passing):
    outcomes = {name: outcome(case) for name, case in cases.items()}
    expected = {name: "passes" if is_ordinary(case) else "refused" for name, case in cases.items()}
    for kind in ("refused", "differs"):
        expected |= {name: kind for name in cases if matches(name, listed(kind))}
        assert [each for each in listed(kind) if not any(fnmatch(n, each) for n in cases)] == []
    assert {name: got for name, got in outcomes.items() if got != expected[name]} == {}
    assert f"{len(passing):,} of the {sum(map(is_ordinary, cases.values())):,}" in DOCS


@pytest.mark.parametrize("fed", [0, 1])
def test_a_sample_passes_with_constant_inputs(passing, fed):
    # Constants are folded step by step, before their pattern could be joined as a LogSoftmax.
    chosen = [case for case in passing if not fnmatch(case.name, "*small_log_prob*expanded*")]
    sample = random.Random(fed).sample(chosen, 100)
    assert [case.name for case in sample if outcome(case, fed) != "passes"] == []


@pytest.mark.parametrize("target", sorted(SAMPLE.keys() & GRAPH_TARGETS))
def test_a_sample_has_the_same_values_on_other_backends(passing, target):
    for case in random.Random(target).sample(passing, SAMPLE[target]):
        for ours, theirs in zip(results(case), results(case, target), strict=True):
            np.testing.assert_array_equal(ours, theirs, err_msg=case.name, strict=True)


def test_every_operator_is_documented():
    assert [n for n in OPERATORS if not re.search(rf"\b{n.rpartition('.')[2]}\b", DOCS)] == []
