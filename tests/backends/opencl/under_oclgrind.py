"""Runs every OpenCL kernel on Oclgrind's simulator, in buffers that have no spare byte.

With `--short`, writes past a buffer on purpose, to show that the log would tell.
"""

import sys
from unittest import mock

import numpy as np

from support.jobs import image, job_for
from support.samples import samples
from transom import Spec, Tensor
from transom.backends.opencl import buffers, open_devices, programs, recorders
from transom.backends.opencl.source import DECLARED
from transom.backends.program import compile_call
from transom.core.storage import DeviceArray, to_host
from transom.ops.registry import KERNELS
from transom.runtime.agreement import difference_from_reference
from transom.runtime.scheduler import prepare_job


def check(device, job):
    call = job.plan.call
    outputs = [device.allocate(spec.shape, spec.dtype.dtype) for spec in call.outputs]
    compile_call(device, call).run(list(map(device.upload, job.arrays)), outputs, job.memos)
    problem = difference_from_reference(call, job.arrays, list(map(to_host, outputs)))
    assert problem is None, f"{problem}\n{call}"


def jobs():
    for kernel, definition in KERNELS.items():
        for _, request in samples(kernel, 3, budget=60):
            yield prepare_job(definition, request)
    # Shapes just past a team, a tile, a band or a run, which the small samples stay below.
    floats = image(70, 68).astype(np.float32)
    quantized = Tensor(image(65, 70), "qasymm8", 0.1, 9)
    yield job_for("add", image(48), image(48))
    yield job_for(
        "add", *[Tensor(image(48), "qasymm8", 0.1, 9)] * 2, out=Spec("qasymm8", scale=0.2)
    )
    yield job_for("cast", image(7), out="s64")
    yield job_for("transpose", image(65, 17))
    yield job_for("concatenate", [floats[:3, :67]] * 2, axis=1)
    for axis in (0, None):
        yield job_for("reduce", image(70, 32), op="sum", axis=axis)
        yield job_for("reduce", floats, op="sum", axis=axis)
        yield job_for("reduce", floats, op="sum_square", axis=axis)
        yield job_for("reduce", floats, op="argmin", axis=axis)
    yield job_for("integral_image", image(18, 1029))
    yield job_for("gemmlowp", quantized, image(70, 3), out=Spec("qasymm8", scale=99.0))
    yield job_for("gemm", floats[:2, :20], floats[:20, :66])
    yield job_for(
        "conv2d", np.ones((1, 2, 2, 1), "f4"), np.full((5, 2, 2, 1), np.inf, "f4"), padding=1
    )
    for interpolation in ("bilinear", "lanczos", "area"):
        yield job_for("resize", image(6, 9, 3), size=(3, 5), interpolation=interpolation)
    yield job_for("pool2d", floats, op="average")
    yield job_for("blur", image(18, 19), kind="box", size=17)
    for size in (5, [3, 7], 2):
        yield job_for("rank_filter", image(18, 5), op="median", size=size)
    yield job_for("reduce", floats.ravel(), op="sum")
    yield job_for("softmax", floats[:3])
    yield job_for("softmax", Tensor(image(2, 70), "qasymm8", 0.1, 9))
    yield job_for("normalize", floats[:3], floats[3], floats[4])
    yield job_for("cumsum", floats.ravel()[:4100], reverse=True)
    yield job_for("quantize_dynamic", floats)
    yield job_for("gemm", floats.ravel()[None, :515], image(515, 6).astype(np.float32))
    for rows in (1, 33):
        keys = floats[None, :, :9]
        yield job_for("attention", keys[:, :rows], keys, keys, causal=True, offset=35)
        yield job_for(
            "gemm_blockwise",
            floats[:rows, :20],
            image(3, 24).reshape(3, 3, 8)[..., :4],
            floats[:3, :3],
        )
    yield job_for("softmax", floats.ravel(), log=True)
    yield job_for("histogram", image(3, 2801), bins=7)
    yield job_for("equalize_histogram", image(2, 3, 5))
    yield job_for("convert_color", image(9, 10), source="iyuv", target="rgb")
    yield job_for("convert_color", image(4, 8, 3), source="bgr", target="nv12")
    yield job_for("top_k", image(2100), k=5)
    yield job_for("pad", floats[:3, :8], widths=[[7, 7], [0, 0]], mode="reflect")
    rows = image(40, 1).astype(np.int32) // 25 - 5
    yield job_for("gather", floats[:3, :8], rows, out_of_range="ignore")
    yield job_for("scatter", floats[:3, :2], rows, floats[:40, :2], op="add", out_of_range="ignore")
    yield job_for("canny", image(9, 31), low=100, high=900)
    yield job_for("fast_score", image(8, 9))
    yield job_for("find_points", image(17, 18), limit=40, order="strongest", min_distance=3)
    yield job_for("optical_flow", image(9, 12), image(9, 12), floats[:2, :2] / 30, size=4)
    yield job_for("non_max_suppression", floats.reshape(-1, 4)[:270], floats.ravel()[:270], k=20)


def check_float_tiles(device):
    """Each tile, with a group for each slab."""
    recorders.tiles._SECOND_LAUNCH_NS = -(10**9)
    a, b = image(3, 260).astype(np.float32), image(260, 5).astype(np.float32)
    for shape in list(recorders.tiles.FLOAT_SHAPES):
        with mock.patch.object(recorders.tiles, "FLOAT_SHAPES", [shape]):
            check(device, job_for("gemm", a, b))


def main():
    buffers.size_class = lambda nbytes: max(nbytes, 1)
    [device] = open_devices()
    assert device.name.startswith("Oclgrind")
    # The simulator's floats are the host's, though it does not say so.
    device.executor.traits = device.executor.traits._replace(subnormals=True, fma=True)
    # It misreads the vectors of booleans that optimising makes of a formula's masks.
    options = programs._options
    programs._options = lambda k, *rest: options(k, *rest) + ["-cl-opt-disable"] * (k.file == "map")
    if "--short" in sys.argv:
        x = image(5)
        out = DeviceArray.dense(device, device.pool.take(4), x.shape, x.dtype)
        device.prepare(job_for("transpose", x).plan.call).run([device.upload(x)], [out], [None])
        device.synchronize()
        return
    for job in jobs():
        check(device, job)
    check_float_tiles(device)
    written = [*DECLARED, *recorders.usual_kernels(device.executor.traits)]
    missed = {each[:2] for each in written} - {each[:2] for each in device.executor.kernels}
    assert not missed, f"no job launched {missed}"


if __name__ == "__main__":
    main()
