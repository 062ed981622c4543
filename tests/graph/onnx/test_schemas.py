"""The table of operators against ONNX's own schemas, in every opset."""

import numpy as np
import onnx
import pytest

from support.onnx_models import model_of, node, run_onnxruntime
from transom.errors import UnsupportedModelError
from transom.graph import import_onnx
from transom.graph.onnx.convert import RULES
from transom.graph.onnx.table import _default

SCHEMAS = [
    schema
    for schema in onnx.defs.get_all_schemas_with_history()
    if not schema.domain and schema.name in RULES
]
DEPARTURES = {
    ("BatchNormalization", "is_test"),  # the number of outputs decides
    ("GRU", "direction"),  # the first schema misspells it
}
STATISTICS = {name: np.array([4.0], np.float32) for name in "sbmv"}
X = np.array([[2.0], [6.0]], np.float32)


def run(each, opset):
    model = model_of([each], {"x": X}, STATISTICS, opset=opset)
    return import_onnx(model.SerializeToString()).run({"x": X})["y"].tolist()


def test_attribute_defaults_are_those_of_the_schemas():
    standard = {name for name in RULES if "." not in name} - {"SimplifiedLayerNormalization"}
    assert {schema.name for schema in SCHEMAS} == standard
    for schema in SCHEMAS:
        for name, attribute in schema.attributes.items():
            ours = _default(RULES[schema.name].attributes.get(name))
            if ours is None or not attribute.default_value.type:
                continue
            theirs = onnx.helper.get_attribute_value(attribute.default_value)
            theirs = theirs.decode() if isinstance(theirs, bytes) else pytest.approx(theirs)
            assert ours == theirs or (schema.name, name) in DEPARTURES, (schema.name, name)


@pytest.mark.parametrize(
    ("each", "opset"),
    [
        (node("BatchNormalization", "x s b m v", "y mean var saved_mean saved_var"), 9),
        (node("Dropout", "x"), 6),
        (node("Dropout", "x", is_test=0), 6),
    ],
)
def test_training_mode_is_refused_as_older_opsets_state_it(each, opset):
    with pytest.raises(UnsupportedModelError, match="training mode"):
        run(each, opset)


def test_opset_6_marks_inference_with_is_test():
    assert run(node("BatchNormalization", "x s b m v", is_test=1, epsilon=0.0), 6) == [[0], [8]]
    assert run(node("Dropout", "x", is_test=1), 6) == X.tolist()


@pytest.mark.parametrize(
    ("each", "opset"),
    [(node("Clip", "x"), 6), (node("Clip", "x", min=0.0), 10), (node("Clip", "x low"), 13)],
)
def test_a_missing_bound_of_clip_is_the_largest_finite_float(each, opset):
    x = np.array([-np.inf, -1, 3e38, np.inf], np.float32)
    model = model_of([each], {"x": x}, {"low": np.float32(0)}, opset=opset).SerializeToString()
    got = import_onnx(model).run({"x": x})["y"].tolist()
    assert got[-1] == np.finfo(np.float32).max
    assert got == run_onnxruntime(model, {"x": x})[0].tolist()
