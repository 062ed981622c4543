"""The onnx package's own cases for each operator that is imported."""

import contextlib
import importlib
import re
import warnings
from fnmatch import fnmatch

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case import node as node_cases

import transom
from support.graphs import GRAPH_TARGETS, run_graph
from support.programs import ROOT
from transom.graph import import_onnx
from transom.graph.onnx.convert import OPERATORS

STANDARD = [name for name in OPERATORS if "." not in name]
DOCS = (ROOT / "docs" / "onnx.md").read_text()

# The documented exceptions: a row's first cell has patterns for the names of the cases.
_ROWS = DOCS.partition("## The onnx package's node tests")[2].splitlines()
EXCEPTIONS = [
    pattern
    for row in _ROWS
    if row.startswith("| `")
    for pattern in re.findall("`(.+?)`", row.split("|")[1])
]


def load_cases():
    """Each module makes its cases when imported; `collect_testcases` would import hundreds."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for name in STANDARD:
            module = "batch_normalization" if name == "BatchNormalization" else name.lower()
            importlib.import_module(f"{node_cases.__name__}.{module}")
    cases = [case for case in node_cases._NodeTestCases if "_expanded" not in case.name]
    return {case.name.removeprefix("test_"): case for case in cases}


CASES = load_cases()


def is_exception(name):
    return any(fnmatch(name, pattern) for pattern in EXCEPTIONS)


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def with_constants(case, fed):
    """The graph with all but its first `fed` inputs as initializers, as real models have them."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    values = dict(zip((each.name for each in model.graph.input), case.data_sets[0][0], strict=True))
    for name in list(values)[fed:]:
        model.graph.initializer.append(
            numpy_helper.from_array(np.asarray(as_array(values.pop(name))), name)
        )
    graph = import_onnx(model.SerializeToString())
    return graph, {name: np.asarray(as_array(value)) for name, value in values.items()}


def usual_form(case):
    return with_constants(
        case, int(case.model.graph.node[0].op_type not in ("Gather", "ConstantOfShape"))
    )


def assert_passes(case, target, graph, inputs):
    outputs = run_graph(target, graph, inputs)
    for got, expected in zip(outputs.values(), case.data_sets[0][1], strict=True):
        want = np.asarray(as_array(expected))
        assert (got.dtype, got.shape) == (want.dtype, want.shape), case.name
        np.testing.assert_allclose(got, want, case.rtol, case.atol, err_msg=case.name)


@pytest.mark.parametrize("target", GRAPH_TARGETS)
def test_cases_pass(target):
    for name, case in CASES.items():
        if not is_exception(name):
            assert_passes(case, target, *usual_form(case))


@pytest.mark.parametrize("fed", [0, 99], ids=["all constant", "all fed"])
def test_other_forms_pass_or_are_refused(fed):
    passed = 0
    for case in (case for name, case in CASES.items() if not is_exception(name)):
        with contextlib.suppress(transom.errors.UnsupportedModelError):
            assert_passes(case, "reference", *with_constants(case, fed))
            passed += 1
    assert passed > 150


def test_exceptions_are_refused_and_each_is_needed():
    for name in filter(is_exception, CASES):
        with pytest.raises(transom.errors.UnsupportedModelError):
            usual_form(CASES[name])
    for pattern in EXCEPTIONS:
        assert any(fnmatch(name, pattern) for name in CASES), pattern


def test_every_operator_has_a_passing_case_and_is_documented():
    passing = [case for name, case in CASES.items() if not is_exception(name)]
    assert {case.model.graph.node[0].op_type for case in passing} == set(STANDARD)
    for name in OPERATORS:
        assert re.search(rf"\b{name.rpartition('.')[2]}\b", DOCS), name
