"""The OpenCL backend on resident data, beside PyTorch and a device-to-device copy.

The copy reads and writes as many bytes as the kernel does, so the ratio to it is the share of the
memory's bandwidth that the kernel reaches. Without CUDA those cases are skipped.
`python -m bench gles` compares the gles backend with this one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import transom
from bench.harness import Case, Match, SkipError, Timed
from bench.kernels.common import Shape, label, random
from bench.models import int8_model
from bench.peers import Array, pytorch
from transom.graph import import_onnx
from transom.runtime.scheduler import default_scheduler

DEVICE = "opencl:0"
SQUARE = (8192, 8192)
AWKWARD = (8191, 8197)
COPY, CPU = "copy", "transom cpu"


@functools.lru_cache(maxsize=6)
def _random(shape: Shape, dtype: str, seed: int) -> Array:
    return random(shape, dtype, seed)


def hardware() -> dict[str, Any]:
    listed = (each for each in transom.devices()["devices"] if each["id"] == DEVICE)
    device = next(listed, None)
    return {"gpu": device and f"{device['name']} (driver {device['driver']}, {device['isa']})"}


def _torch() -> Any:
    torch = pytorch()
    if not torch.cuda.is_available():
        raise SkipError("PyTorch finds no CUDA device")
    return torch


def _require_gpu() -> None:
    if all(device.shares_cpu for device in default_scheduler().pool.devices("opencl")):
        raise SkipError("opencl has no GPU here")


def _on_cuda(array: Array) -> Any:
    return _torch().from_numpy(array).cuda()


def _resident(data: Any) -> Any:
    if isinstance(data, list):
        return [_resident(each) for each in data]
    try:
        return (data if isinstance(data, transom.Tensor) else transom.Tensor(data)).to(DEVICE)
    except transom.Error as error:
        raise SkipError(str(error)) from error


def _peer(call: Callable[[], Any], view: Any = None, **tolerance: float) -> Timed:
    def read(result: Any) -> Array:
        array: Array = result.cpu().numpy()
        return array if view is None else array.view(view)

    return Timed(call, read, _torch().cuda.synchronize, **tolerance)


def _copy(nbytes: int) -> Timed:
    torch = _torch()
    source, target = torch.zeros((2, nbytes // 512 * 256), dtype=torch.uint8, device="cuda")
    return Timed(lambda: target.copy_(source), None, torch.cuda.synchronize)


def _match(
    kernel: str,
    inputs: Sequence[Any],
    peers: Mapping[str, Timed],
    *,
    operations: int = 0,
    **params: Any,
) -> Match:
    """The kernel against its peers, and against the copy unless it counts `operations`.

    The cpu backend gives the expected result; the tests hold it to the reference.
    """
    resident = [_resident(each) for each in inputs]
    expected = np.asarray(transom.run(kernel, *inputs, **params, backend="cpu"))
    tensors = [t for each in resident for t in (each if isinstance(each, list) else [each])]
    nbytes = expected.nbytes + sum(tensor.nbytes for tensor in tensors)
    call = functools.partial(transom.run, kernel, *resident, **params, device=DEVICE)
    ours = Timed(call, wait=transom.synchronize)
    yardstick = {} if operations else {COPY: _copy(nbytes)}
    return Match(ours, {**peers, **yardstick}, expected, nbytes, operations)


def _add(shape: Shape, dtype: str) -> Match:
    a, b = _random(shape, dtype, 0), _random(shape, dtype, 1)
    if transom.DType(dtype).is_quantized:
        inputs = [transom.Tensor(a, dtype, 0.05, 120), transom.Tensor(b, dtype, 0.03, 99)]
        return _match("add", inputs, {}, out=transom.Spec(dtype, scale=0.07, zero_point=110))
    x, y = _on_cuda(a), _on_cuda(b)
    return _match("add", [a, b], {"PyTorch": _peer(lambda: x + y)}, policy="wrap")


def _concatenate(shape: Shape, dtype: str, axis: int) -> Match:
    parts = [_random(shape, dtype, seed) for seed in range(2)]
    peer = _peer(functools.partial(_torch().cat, list(map(_on_cuda, parts)), axis))
    return _match("concatenate", [parts], {"PyTorch": peer}, axis=axis)


def _reduce(shape: Shape, dtype: str, op: str, axis: int | None) -> Match:
    x = _random(shape, dtype, 0)
    atol = 1e-5 * (x.size if axis is None else shape[axis]) ** 0.5 if op == "sum" else 0
    peer = _peer(functools.partial(getattr(_on_cuda(x), op), axis), atol=atol)
    return _match("reduce", [x], {"PyTorch": peer}, op=op, axis=axis)


def _integral_image(shape: Shape) -> Match:
    x, int32 = _random(shape, "u8", 0), _torch().int32
    image = _on_cuda(x)
    peer = _peer(lambda: image.cumsum(0, dtype=int32).cumsum(1, dtype=int32), view=np.uint32)
    return _match("integral_image", [x], {"PyTorch": peer})


def _transpose(shape: Shape, dtype: str) -> Match:
    x = _random(shape, dtype, 0)
    return _match("transpose", [x], {"PyTorch": _peer(_on_cuda(x).T.contiguous)})


def _gemmlowp(rows: int, depth: int, columns: int) -> Match:
    a, b = _random((rows, depth), "s8", 0), _random((depth, columns), "s8", 1)
    by_columns = _on_cuda(b).T.contiguous().T  # the layout in which cuBLAS is fastest
    peer = _peer(functools.partial(_torch()._int_mm, _on_cuda(a), by_columns))
    operations = 2 * rows * depth * columns
    return _match("gemmlowp", [a, transom.constant(b)], {"PyTorch": peer}, operations=operations)


def _gemm(rows: int, depth: int, columns: int) -> Match:
    a, b = _random((rows, depth), "f32", 0), _random((depth, columns), "f32", 1)
    _torch().set_float32_matmul_precision("highest")  # no TF32
    peer = _peer(functools.partial(_torch().mm, _on_cuda(a), _on_cuda(b)), atol=1e-6 * depth)
    return _match("gemm", [a, b], {"cuBLAS": peer}, operations=2 * rows * depth * columns)


def _conv2d(shape: Shape, filters: int, size: int) -> Match:
    """The peer gets NCHW, in which cuDNN is fastest without TF32."""
    x, weights = _random(shape, "f32", 0), _random((filters, size, size, shape[3]), "f32", 1)
    torch, depth = _torch(), weights[0].size
    torch.backends.cudnn.allow_tf32 = False
    planes = [_on_cuda(each).permute(0, 3, 1, 2).contiguous() for each in (x, weights)]
    peer = _peer(
        lambda: torch.conv2d(*planes, padding=size // 2).permute(0, 2, 3, 1), atol=1e-5 * depth
    )
    inputs, operations = [x, transom.constant(weights)], 2 * x[..., 0].size * weights.size
    return _match("conv2d", inputs, {"cuDNN": peer}, operations=operations, padding=size // 2)


def _network(name: str, batch: int) -> Match:
    from bench.networks import INPUT, OUTPUT, images

    graph, x = import_onnx(int8_model(name)), images(batch, seed=1)

    def run(data: Any, **options: str) -> transom.Tensor:
        return graph.run({INPUT: data}, **options)[OUTPUT]

    ours = Timed(functools.partial(run, _resident(x), device=DEVICE), wait=transom.synchronize)
    peers = {
        CPU: Timed(functools.partial(run, x, backend="cpu")),
        "opencl with transfers": Timed(functools.partial(run, x, device=DEVICE)),
    }
    operations = graph.validate({INPUT: x}).cost["ops"]
    return Match(ours, peers, run(x, backend="cpu").numpy(), operations=operations)


def _transfer(shape: Shape, upload: bool) -> Match:
    """Both sides start or end in ordinary, pageable memory."""
    x = _random(shape, "f32", 0)
    if upload:
        ours, peer = Timed(lambda: _resident(x)), _peer(lambda: _on_cuda(x))
    else:
        held, target = _on_cuda(x), _torch().empty(shape)
        ours, peer = Timed(_resident(x).numpy), _peer(lambda: target.copy_(held))
    return Match(ours, {"PyTorch": peer}, x, x.nbytes)


def _stream(shape: Shape, columns: int) -> Match:
    """Uploading each input and multiplying it, against doing so one step at a time."""
    _require_gpu()
    x, weights = _random(shape, "f32", 0), transom.constant(_random((shape[1], columns), "f32", 1))

    def run(frames: int = 4, after_each: Callable[[], object] = lambda: None) -> transom.Tensor:
        for _ in range(frames):
            product = transom.gemm(_resident(x), weights)
            after_each()
        return product

    in_turn = functools.partial(run, after_each=transom.synchronize)
    ours = Timed(run, wait=transom.synchronize)
    return Match(ours, {"without overlap": Timed(in_turn)}, run(1).numpy())


def _pipeline(shape: Shape) -> Match:
    """A convolution of host tensors in the scheduler's windows, against one window."""
    _require_gpu()
    x = _random(shape, "f32", 0)
    weights = transom.constant(_random((shape[3], 3, 3, shape[3]), "f32", 1))
    run = functools.partial(transom.run, "conv2d", x, weights, padding=1, device=DEVICE)
    whole = functools.partial(run, windows=1)
    return Match(Timed(run), {"one window": Timed(whole)}, np.asarray(whole()))


def cases() -> Iterator[Case]:
    def case(name: str, set_up: Callable[..., Match], *arguments: Any, **aim: Any) -> Case:
        return Case(name, functools.partial(set_up, *arguments), rounds=9, **aim)

    near_copy: dict[str, Any] = {"target": 0.9, "against": COPY}
    for shape, dtype in [(SQUARE, t) for t in ("f32", "f16", "u8", "qasymm8")] + [(AWKWARD, "f32")]:
        yield case(f"add {dtype} {label(shape)}", _add, shape, dtype, **near_copy)
    for shape, axis in ((SQUARE, 0), (SQUARE, 1), (AWKWARD, 1)):
        name = f"concatenate f32 2 of {label(shape)} axis {axis}"
        yield case(name, _concatenate, shape, "f32", axis, **near_copy)
    for shape, dtype, op, axes in (
        (SQUARE, "f32", "sum", (0, 1, None)),
        (AWKWARD, "f32", "sum", (0, 1)),
        (SQUARE, "f32", "argmax", (0, 1)),
        (SQUARE, "u8", "sum", (0, 1)),
    ):
        for along in axes:
            name = f"reduce {op} {dtype} {label(shape)} axis {'all' if along is None else along}"
            yield case(name, _reduce, shape, dtype, op, along, target=1.0, against="PyTorch")
    for shape in (SQUARE, AWKWARD):
        name = f"integral_image {label(shape)}"
        yield case(name, _integral_image, shape, target=12, against="PyTorch")
    yield case(f"transpose f32 {label(SQUARE)}", _transpose, SQUARE, "f32")
    for sizes in ((4096, 4096, 4096), (4099, 4104, 4088)):
        yield case(f"gemmlowp {label(sizes)} constant b", _gemmlowp, *sizes, target=0.9)
    for sizes, target in (((4096,) * 3, 0.7), ((128, 768, 3072), 0.7), ((1, 4096, 4096), 0.6)):
        yield case(f"gemm f32 {label(sizes)}", _gemm, *sizes, target=target)
    for shape, filters, size in (((32, 14, 14, 256), 256, 3), ((32, 28, 28, 128), 512, 1)):
        name = f"conv2d f32 {label(shape)}, {filters} filters of {size}x{size}"
        yield case(name, _conv2d, shape, filters, size)
    yield case("int8 ResNet-18, batch 32", _network, "ResNet-18", 32, target=10, against=CPU)
    yield case("int8 MobileNetV2, batch 32", _network, "MobileNetV2", 32, against=CPU)
    yield case(f"upload f32 {label(SQUARE)}", _transfer, SQUARE, True)
    yield case(f"download f32 {label(SQUARE)}", _transfer, SQUARE, False)
    yield case(f"4 uploads of f32 {label(SQUARE)}, each then multiplied", _stream, SQUARE, 2048)
    images = (256, 64, 64, 64)
    yield case(f"conv2d f32 {label(images)} of host tensors", _pipeline, images)
