"""Residency, ordering, threads, and what a weaker device refuses."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import transom
from support.jobs import image, job_for
from transom import Spec, Tensor
from transom.backends.device import UnsupportedError
from transom.backends.opencl import open_devices
from transom.core.devices import UnavailableError
from transom.core.storage import to_host


def test_results_stay_on_the_device_until_they_are_read(device, monkeypatch):
    x = image(40, 50)
    resident = Tensor(x).to("opencl:0")
    with monkeypatch.context() as patch:
        for transfer in ("upload", "download"):
            patch.setattr(device, transfer, None)
        doubled = transom.add(resident, resident, out="s16")
        total = transom.reduce(doubled, op="sum", axis=0)
        transom.synchronize()
    assert (doubled.device, total.device, total.info.backend) == ("opencl:0", "opencl:0", "opencl")
    assert np.array_equal(total.numpy(), 2 * x.sum(axis=0, dtype=np.int64))
    assert total.to("cpu:0").device == "cpu:0"


def test_an_upload_does_not_overtake_the_kernels_that_used_its_buffer():
    ones = Tensor(np.ones(1 << 18, np.int32)).to("opencl:0")
    total = ones
    for value in range(300):  # each upload is given the buffer that the last kernel still reads
        total = transom.add(total, Tensor(np.full(1 << 18, value, np.int32)).to("opencl:0"))
    assert set(total.numpy()) == {1 + sum(range(300))}


def test_reading_a_result_does_not_wait_for_the_job_that_was_uploaded_after_it(device):
    from transom.backends.opencl.timeline import cl  # loads pyopencl

    x, queue = image(99), device.executor.queue
    first = transom.add(*[Tensor(x).to("opencl:0")] * 2, policy="wrap")
    following, gate = Tensor(x).to("opencl:0"), cl.UserEvent(queue.context)
    cl.enqueue_barrier(queue, [gate])
    with ThreadPoolExecutor(1) as thread:
        try:
            second = transom.add(following, following, policy="wrap")
            assert np.array_equal(thread.submit(first.numpy).result(timeout=60), x + x)
        finally:
            gate.set_status(cl.command_execution_status.COMPLETE)
    assert np.array_equal(second.numpy(), x + x)


def test_threads_share_one_launch(device):
    launch = device.prepare(job_for("add", image(999), image(999), policy="wrap").plan.call)

    def work(seed):
        for turn in range(40):
            a, b = (np.full(999, value, np.uint8) for value in (seed, turn))
            out = device.allocate(a.shape, a.dtype)
            launch.run([device.upload(a), device.upload(b)], [out], [None, None])
            assert np.array_equal(to_host(out), a + b)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(work, range(6)))


def test_a_constant_b_is_packed_once_and_any_other_b_every_time(device, monkeypatch):
    a, b = Tensor(image(5, 48), "qasymm8", 1.0, 3), Tensor(image(48, 9), "qasymm8", 1.0, 128)
    frozen, run, steps = transom.constant(b), device.executor.run, []
    monkeypatch.setattr(device.executor, "run", lambda *on: (steps.extend(on[0]), run(*on)))

    def launches(right):
        steps.clear()
        got = transom.gemmlowp(a, right, device=device.id)
        assert got.tolist() == transom.gemmlowp(a, right, backend="reference").tolist()
        return len(steps)

    first = launches(frozen)
    assert (launches(frozen), launches(b), launches(b)) == (1, first, first)
    assert first > 1


def test_the_path_is_chosen_by_argument_or_setting(monkeypatch):
    call = job_for("gemmlowp", image(2, 2), image(2, 2)).plan.call
    assert open_devices("portable")[0].prepare(call).implementation == "gemmlowp_u8_portable"
    monkeypatch.setenv("TRANSOM_OPENCL_PATH", " Portable")
    assert open_devices()[0].describe()["isa"] == "portable"
    monkeypatch.setenv("TRANSOM_OPENCL_PATH", "fastest")
    with pytest.raises(transom.Error, match=r"'fastest'.*TRANSOM_OPENCL_PATH.*portable"):
        open_devices()


def test_a_cpu_device_is_left_out_beside_a_gpu(monkeypatch):
    from transom.backends.opencl import discovery  # loads pyopencl

    gpu, cpu = object(), object()
    monkeypatch.setattr(discovery, "_is_cpu", lambda handle: handle is cpu)
    monkeypatch.setattr(discovery, "_traits", lambda handle, path: None)
    monkeypatch.setattr(
        discovery, "OpenclDevice", lambda _, handle, __: SimpleNamespace(shares_cpu=handle is cpu)
    )
    for handles, sharing in ([cpu, gpu, gpu], [False, False]), ([cpu, cpu], [True, True]):
        monkeypatch.setattr(discovery, "_handles", handles.copy)
        assert [each.shares_cpu for each in open_devices()] == sharing


def test_a_path_that_no_device_has_gives_the_reason(device):
    absent = "arm-dot" if "dp4a" in device.describe()["paths"] else "dp4a"
    with pytest.raises(UnavailableError, match=f"lacks the {absent} path"):
        open_devices(absent)


FLOATS = np.ones((2, 2), np.float32)
HALVES = FLOATS.astype(np.float16)
BYTES = Tensor(image(2, 2), "qasymm8", 0.5)
TINY_SCALE = Tensor(image(2, 2), "qasymm8", 1e-30)


@pytest.mark.parametrize(
    ("lacking", "kernel", "inputs", "arguments", "reason"),
    [
        ("subnormals", "add", [FLOATS, FLOATS], {}, "subnormal"),
        ("subnormals", "reduce", [FLOATS], {"op": "sum"}, "subnormal"),
        ("subnormals", "dequantize", [BYTES], {}, None),
        ("subnormals", "multiply", [TINY_SCALE, TINY_SCALE], {}, "subnormal"),
        ("subnormals", "add", [BYTES, BYTES], {}, None),
        ("subnormals", "reduce", [FLOATS], {"op": "argmax"}, None),
        ("subnormals", "concatenate", [[FLOATS]], {}, None),
        ("subnormals", "gemmlowp", [BYTES, BYTES], {"out": Spec("qasymm8", scale=2)}, None),
        ("f16_subnormals", "add", [HALVES, HALVES], {}, "f16 subnormals"),
        ("f16_subnormals", "cast", [FLOATS], {"out": "f16"}, "f16 subnormals"),
        ("f16_subnormals", "concatenate", [[HALVES]], {}, None),
        ("f16_subnormals", "add", [FLOATS, FLOATS], {}, None),
        ("fma", "add", [BYTES, BYTES], {}, None),
        ("fma", "add", [TINY_SCALE, TINY_SCALE], {}, "fused multiply-add"),
        ("fma", "unary", [FLOATS], {"function": "exp"}, "fused multiply-add"),
        ("f64", "cast", [FLOATS], {"out": "f64"}, "no f64"),
        ("fma", "add", [FLOATS, FLOATS], {}, None),
    ],
)
def test_a_weaker_device_refuses_just_what_it_would_get_wrong(
    device, monkeypatch, lacking, kernel, inputs, arguments, reason
):
    monkeypatch.setattr(device.executor, "traits", device.executor.traits._replace(**{lacking: 0}))
    call = job_for(kernel, *inputs, **arguments).plan.call
    if reason is None:
        assert device.prepare(call).implementation.startswith(kernel)
    else:
        with pytest.raises(UnsupportedError, match=reason):
            device.prepare(call)
