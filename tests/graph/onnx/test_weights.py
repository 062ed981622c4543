"""Where a model's weights come from and are kept. tests/models/test_large.py has the full sizes."""

import errno
import gc
import os
import tempfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import transom
from support.large_models import resident_bytes, rows_and_result, write_chain
from support.onnx_models import model_of, node
from transom.core import cache, mapped
from transom.errors import MalformedBodyError, UnsupportedModelError
from transom.graph import import_onnx
from transom.graph.onnx.reading import read_model

LAYERS, WIDTH = 3, 256
ROWS, RESULT = rows_and_result(2, LAYERS, WIDTH)


@pytest.fixture(autouse=True)
def _everything_is_large(monkeypatch):
    monkeypatch.setattr(mapped, "IN_MEMORY_BYTES", 0)


@pytest.fixture(params=[False, True], ids=["one file", "external"])
def chain(request, tmp_path):
    return write_chain(tmp_path / "net.onnx", LAYERS, WIDTH, external=request.param)


@pytest.fixture
def split(tmp_path):
    (tmp_path / "model").mkdir()
    return write_chain(tmp_path / "model" / "net.onnx", LAYERS, WIDTH, external=True)


def gives_the_result(graph, **options):
    return np.array_equal(graph.run({"v0": ROWS}, **options)[f"v{LAYERS}"], RESULT)


def read(model):
    return read_model(memoryview(model.SerializeToString()), {}, 1000, lambda nbytes: None)


def test_packed_weights_take_the_place_of_the_mapped_ones(chain, monkeypatch):
    monkeypatch.setattr(cache.DERIVED, "capacity", 100_000)  # less than one layer
    graph = transom.load_onnx(chain)
    [pages] = {mapped.pages_of(each.numpy()) for each in graph.constants}
    assert gives_the_result(graph, backend="reference")
    assert resident_bytes(pages) >= LAYERS * WIDTH * WIDTH * 4
    assert gives_the_result(graph, backend="cpu")
    for _ in range(2):
        assert resident_bytes(pages) == 0
        packed = {key: entry.value for key, entry in cache.DERIVED.entries.items()}
        assert gives_the_result(graph, backend="cpu")
        assert all(cache.DERIVED.get(key) is value for key, value in packed.items())
    assert cache.DERIVED.weight >= LAYERS * WIDTH * WIDTH * 4


def test_a_dropped_model_gives_back_its_room_and_its_files(chain):
    def holdings():
        for _ in range(2):  # a new graph drops the plans of dead ones
            gc.collect()
            import_onnx(model_of([node("Relu", "x")], {"x": [1]}).SerializeToString())
        cache._forget_dead_constants()
        return cache.DERIVED.extra, len(mapped._alive)

    before, graph = holdings(), transom.load_onnx(chain)
    assert gives_the_result(graph, backend="cpu")
    assert holdings() == (before[0] + LAYERS * WIDTH * WIDTH * 4, before[1] + 1)
    del graph
    assert holdings() == before


@pytest.mark.parametrize("size", [0, 1 << 20])
def test_changing_the_files_changes_no_loaded_model(chain, size):
    graph = transom.load_onnx(chain)
    for file in chain.parent.iterdir():
        file.write_bytes(b"\x7f" * size)
    assert gives_the_result(graph)


def test_a_file_that_changes_while_it_is_read_is_refused(chain, monkeypatch):
    def shrinking(file, nbytes):
        yield file.read(1000)
        os.truncate(max(chain.parent.iterdir(), key=os.path.getsize), 1000)

    monkeypatch.setattr(mapped, "file_chunks", shrinking)
    with pytest.raises(MalformedBodyError, match="changed while it was read"):
        transom.load_onnx(chain)


@pytest.mark.parametrize("fault", ["no folder", "full disk"])
def test_without_a_temporary_file_the_weights_stay_in_memory(chain, monkeypatch, fault):
    def fail(*arguments, **keywords):
        raise OSError(errno.ENOSPC, "No space left on device")

    def write(descriptor, data, offset, real=os.pwrite):
        return real(descriptor, data[:700], offset) if offset < 1000 else fail()

    if fault == "no folder":
        monkeypatch.setattr(tempfile, "TemporaryFile", fail)
    monkeypatch.setattr(os, "pwrite", write)
    graph = transom.load_onnx(chain)
    assert not any(mapped.pages_of(each.numpy()) for each in graph.constants)
    assert gives_the_result(graph)


def test_rearranged_weights_are_mapped_too():
    weights = np.arange(200 * 300, dtype=np.float32).reshape(200, 300)
    model = model_of([node("Gemm", "x w", transB=1)], {"x": [300, 300]}, {"w": weights})
    graph = import_onnx(model.SerializeToString())
    assert all(mapped.pages_of(each.numpy()) for each in graph.constants)
    assert np.array_equal(graph.run({"x": np.eye(300, dtype=np.float32)})["y"], weights.T)


def test_a_link_may_not_lead_out_of_the_folder(split):
    data, outside = split.with_name("net.onnx.data"), split.parents[1] / "outside"
    data.rename(outside)
    data.symlink_to(outside)
    with pytest.raises(UnsupportedModelError, match="link out of"):
        transom.load_onnx(split)
    data.unlink()
    os.mkfifo(data)
    with pytest.raises(UnsupportedModelError, match="not a regular file"):
        transom.load_onnx(split)


def test_links_into_one_folder_of_blobs_are_followed(split):
    (blobs := split.parents[1] / "blobs").mkdir()
    for number, file in enumerate(list(split.parent.iterdir())):
        file.symlink_to(file.rename(blobs / str(number)))
    assert gives_the_result(transom.load_onnx(split))


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("offset", "786432", "which has 786,432"),
        ("offset", "-4", "which has 786,432"),
        ("offset", "four", "is damaged"),
        ("length", "8", "is damaged"),
    ],
)
def test_external_data_must_hold_the_tensor(split, key, value, words):
    model = onnx.load(split, load_external_data=False)
    next(e for e in model.graph.initializer[0].external_data if e.key == key).value = value
    split.write_bytes(model.SerializeToString())
    with pytest.raises(MalformedBodyError, match=words):
        transom.load_onnx(split)


def test_a_branchs_weights_may_be_external(tmp_path):
    def branch(value):
        return model_of([node("Add", "x w")], {}, {"w": np.float32([value] * 300)}).graph

    choice = node("If", "flag", "out", then_branch=branch(1), else_branch=branch(2))
    model = model_of([choice], {"flag": np.array(True), "x": [1]}, outputs=["out"])
    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=True, location="data")
    assert (tmp_path / "data").stat().st_size == 2400
    graph = transom.load_onnx(tmp_path / "net.onnx")
    for flag, expected in ((True, 11), (False, 12)):
        out = graph.run({"flag": np.array(flag), "x": np.float32([10])})["out"]
        assert out.numpy().tolist() == [expected] * 300


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("name", ["BOOL", "FLOAT16", "BFLOAT16", "DOUBLE", "INT64", "UINT4"])
def test_every_way_of_storing_a_tensor(name, raw):
    code = getattr(TensorProto, name)
    values = np.array([[1, 0, 3]]).astype(helper.tensor_dtype_to_np_dtype(code))
    model = model_of([], {})
    listed = helper.make_tensor("w", code, values.shape, values.ravel())
    model.graph.initializer.append(numpy_helper.from_array(values, "w") if raw else listed)
    got = read(model).initializers["w"]
    assert (got.dtype, got.tolist()) == (values.dtype, values.tolist())


def sparse_model(indices, dims=(2, 3)):
    model = model_of([node("Add", "x w")], {"x": [1]})
    parts = (
        numpy_helper.from_array(np.float32([5, 7]), "w"),
        numpy_helper.from_array(np.int64(indices)),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, dims))
    return model.SerializeToString()


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_tensor_becomes_dense(indices):
    y = import_onnx(sparse_model(indices)).run({"x": np.float32([1])})["y"]
    assert y.numpy().tolist() == [[1, 6, 1], [1, 1, 8]]


def test_faulty_sparse_tensors():
    for indices in ([1, 6], [1, -1], [1], [[0, 3], [1, 2]]):
        with pytest.raises(MalformedBodyError, match="'w' is damaged"):
            import_onnx(sparse_model(indices))
    with pytest.raises(UnsupportedModelError, match="when dense"):
        import_onnx(sparse_model([1, 5], (2**20, 2**20)))


def test_a_list_of_strings():
    [operator] = read(model_of([node("GRU", "x", activations=["Tanh", "Relu"])], {})).operators
    assert operator.attributes == {"activations": ("Tanh", "Relu")}


def function(name, inputs, nodes, **options):
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs.split(), ["y"], nodes, opsets, **options)


def test_a_models_own_functions_are_inlined():
    leaky = node("LeakyRelu", "x", "t")
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    default = helper.make_attribute("slope", 0.5)
    inner = [leaky, node("Clip", "t low")]
    calls = [
        node("Leaky", "x", "t", domain="local"),
        node("Leaky", "t low", domain="local", slope=0.25),
    ]
    model = model_of(
        [node("Twice", "t low", "x", domain="local")], {"t": [3]}, {"low": np.float32(-2)}, ["x"]
    )
    model.functions.append(function("Leaky", "x low", inner, attribute_protos=[default]))
    model.functions.append(function("Twice", "x low", calls))
    out = import_onnx(model.SerializeToString()).run({"t": np.float32([-8, -80, 3])})["x"]
    assert out.numpy().tolist() == [-1, -2, 3]


def test_functions_cannot_grow_without_end():
    model = model_of([node("F0", "x", domain="local")], {"x": [1]})
    model.functions.append(function("F0", "x", [node("F0", "x", domain="local")]))
    with pytest.raises(UnsupportedModelError, match="calls itself"):
        import_onnx(model.SerializeToString())
    del model.functions[:]
    for depth in range(30):
        calls = [node(f"F{depth + 1}", *names, domain="local") for names in ("xt", "ty")]
        model.functions.append(function(f"F{depth}", "x", calls))
    with pytest.raises(UnsupportedModelError, match="more than 800 nodes"):
        import_onnx(model.SerializeToString(), max_nodes=100)
