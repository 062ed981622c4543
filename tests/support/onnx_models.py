"""Small ONNX models, and what ONNX Runtime makes of them."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, load_from_string, numpy_helper


def model_of(nodes, inputs, constants=None, outputs=("y",), opset=20):
    """`inputs` gives each f32 input's shape, or else an array to take the type and shape of."""

    def declare(name, like):
        if isinstance(like, np.ndarray):
            code = helper.np_dtype_to_tensor_dtype(like.dtype)
            return helper.make_tensor_value_info(name, code, like.shape)
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, like)

    graph = helper.make_graph(
        nodes,
        "test",
        [declare(name, like) for name, like in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (constants or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def node(op_type, inputs, output="y", **attributes):
    """Inputs and outputs are names separated by spaces."""
    return helper.make_node(op_type, inputs.split(), output.split(), **attributes)


def tiny_encoder():
    """Gives each token's id as a float, or 0 where it is masked."""
    nodes = [
        node("Gather", "table input_ids", "states"),
        helper.make_node("Cast", ["attention_mask"], ["weights"], to=TensorProto.FLOAT),
        node("Mul", "states weights", "last_hidden_state"),
    ]
    inputs = dict.fromkeys(("input_ids", "attention_mask"), ("batch", "length"))
    table = {"table": np.arange(8000, dtype=np.float32)}
    model = model_of(nodes, inputs, table, ["last_hidden_state"])
    for each in model.graph.input:
        each.type.tensor_type.elem_type = TensorProto.INT64
    return model


def run_onnxruntime(model, feeds):
    """The outputs as the file defines them: nothing fused, and no saturating shortcuts."""
    options = onnxruntime.SessionOptions()
    if _multiplies_unsigned_by_signed(model):
        # Those kernels saturate on AVX2, and the switch that avoids them is an optimisation.
        options.add_session_config_entry("session.x64quantprecision", "1")
    else:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model, options).run(None, feeds)


def _multiplies_unsigned_by_signed(model):
    graph = load_from_string(model).graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    products = [n for n in graph.node if n.op_type in ("QLinearConv", "QLinearMatMul", "QGemm")]
    mixed = TensorProto.UINT8, TensorProto.INT8
    return any((types[each.input[2]], types[each.input[5]]) == mixed for each in products)


def quantized_layers(model, feeds):
    """Each run of nodes that ends in a QuantizeLinear as a model, with its inputs and its result.

    Those are the values that ONNX Runtime has there, so no layer inherits another's rounding.
    """
    proto = load_from_string(model)
    graph, constants = proto.graph, {each.name: each for each in proto.graph.initializer}
    makers = {name: each for each in graph.node for name in each.output}
    stored = [each.output[0] for each in graph.node if each.op_type == "QuantizeLinear"]
    del graph.output[:]
    graph.output.extend(map(helper.make_empty_tensor_value_info, stored))
    values = dict(zip(stored, run_onnxruntime(proto.SerializeToString(), feeds), strict=True))
    values |= feeds
    for result in stored:
        needed, pending = {result}, list(makers[result].input)
        while pending:
            needed.add(name := pending.pop())
            pending += makers[name].input if name in makers and name not in values else ()
        inputs = {name: values[name] for name in sorted(needed - {result}) if name in values}
        nodes = [each for each in graph.node if each.output[0] in needed - inputs.keys()]
        weights = {
            name: numpy_helper.to_array(constants[name]) for name in needed & constants.keys()
        }
        layer = model_of(nodes, inputs, weights, [result], proto.opset_import[0].version)
        yield layer.SerializeToString(), inputs, values[result]


def kernels_of(graph):
    return [each["kernel"] for each in graph.to_dict()["nodes"]]
