"""What `auto` chooses. Times are fed in, so that nothing here depends on the machine's load."""

import threading

import numpy as np
import pytest

from support.jobs import add_job, job_for
from transom.backends.device import Launch
from transom.errors import UnsupportedBackendError
from transom.runtime.scheduler import DevicePool, Scheduler
from transom.runtime.scheduler.placement import routes_for
from transom.runtime.scheduler.pool import default_opener

GPU = {"shares_cpu": False}


def product_job(side):
    matrix = np.broadcast_to(np.uint8(1), (side, side))
    return job_for("gemmlowp", matrix, matrix)


def routes_by_devices(scheduler, job):
    scheduler.pool.open("cpu")
    choice = routes_for(scheduler.pool, job.prepared)
    return choice, {tuple(m.device.id for m in route.devices): route for route in choice.routes}


def test_a_device_on_the_same_cores_is_left_alone(rig):
    scheduler, _ = rig(device={"shares_cpu": True})
    assert list(routes_by_devices(scheduler, product_job(2048))[1]) == [("cpu:0",)]


def test_small_work_stays_on_the_cpu(rig):
    scheduler, _ = rig(device=GPU)
    assert list(routes_by_devices(scheduler, add_job(backend="auto"))[1]) == [("cpu:0",)]


def test_a_float_job_may_go_wherever_an_integer_one_may(rig):
    scheduler, _ = rig(device=GPU)
    matrix = np.broadcast_to(np.float32(1), (2048, 2048))
    routes = routes_by_devices(scheduler, job_for("gemm", matrix, matrix))[1]
    for_integers = routes_by_devices(scheduler, product_job(2048))[1]
    assert {("cpu:0",), ("opencl:0",)} <= routes.keys() & for_integers.keys()


@pytest.mark.parametrize("quickest", [("cpu:0",), ("opencl:0",)])
def test_measurements_overrule_guesses_and_close_routes_are_retried(rig, quickest):
    scheduler, _ = rig(device=GPU)
    choice, routes = routes_by_devices(scheduler, product_job(1024))
    for devices, route in routes.items():
        for _ in range(2):
            route.record(0.010 if devices == quickest else 0.015)
    retries = [job for job in range(1, 1000) if choice.pick() is not routes[quickest]]
    starts, runs = (16, 32, 64, 128, 256, 512, 768), range(2 * (len(routes) - 1))
    assert retries == [start + run for start in starts for run in runs]


def test_routes_and_their_measurements_are_kept_however_slow_one_is(rig):
    scheduler, _ = rig(device=GPU)
    scheduler.pool.get("opencl:0").speeds.launch_seconds = 1000
    first, again = (routes_by_devices(scheduler, product_job(1024))[0] for _ in range(2))
    assert first is again


def test_a_route_far_ahead_is_kept_until_it_slows_or_has_a_backlog(rig):
    scheduler, _ = rig(device=GPU)
    choice, routes = routes_by_devices(scheduler, product_job(1024))
    for route in routes.values():
        route.seconds = 1
    gpu = routes["opencl:0",]
    gpu.seconds = 0.1
    assert {choice.pick() for _ in range(64)} == {gpu}
    gpu.first.backlog_seconds = 2
    assert choice.pick() is routes["cpu:0",]
    gpu.first.backlog_seconds = 0
    assert choice.pick() is gpu
    gpu.seconds = 2
    assert choice.pick() is not gpu


def test_a_short_call_is_settled_once_the_cpu_is_far_ahead_or_has_stayed_ahead(rig):
    scheduler, _ = rig(device=GPU)
    scheduler.pool.get("cpu:0").speeds.launch_seconds = 1e-3  # so that the GPU gets a route
    job = job_for("add", *np.ones((2, 37, 41), np.uint8))
    routes = routes_by_devices(scheduler, job)[1]
    for gpu_seconds, settled in (1, routes["cpu:0",]), (2e-6, None):
        routes["cpu:0",].seconds, routes["opencl:0",].seconds = 1e-6, gpu_seconds
        scheduler.run(job)
        assert job.prepared.settled is settled
    routes["cpu:0",].seconds = 1e-6
    for _ in range(80):
        job.prepared.routes.pick()
    scheduler.run(job)
    assert job.prepared.settled is routes["cpu:0",]


def test_speeds_are_not_learnt_from_calls_that_are_mostly_overhead(rig):
    speeds = rig()[0].pool.get("cpu:0").speeds
    small, large = product_job(16).plan, product_job(4096).plan
    guess = speeds.compute_seconds(large)
    speeds.learn(small, 0.001)
    assert speeds.compute_seconds(large) == guess
    speeds.learn(large, 4 * guess)
    assert speeds.compute_seconds(large) == pytest.approx(2 * guess)


def test_work_overflows_to_an_idle_device(rig):
    scheduler, _ = rig(device=GPU)
    choice, routes = routes_by_devices(scheduler, product_job(1024))
    scheduler.pool.get("opencl:0").backlog_seconds = 10
    assert choice.pick() is routes["cpu:0",]


def test_an_absent_backend_or_device_is_refused_with_the_reason():
    scheduler = Scheduler(DevicePool({"cpu": default_opener("cpu")}))
    with pytest.raises(UnsupportedBackendError, match="opencl is unavailable: it is turned off"):
        scheduler.run(add_job())
    with pytest.raises(UnsupportedBackendError, match=r"no device 'cpu:3'.*cpu:0"):
        scheduler.run(add_job(backend="cpu", device="cpu:3"))


@pytest.mark.parametrize("windows", [None, 1])
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((16384, 16384), (16384, 16384)), ((1 << 28, 1, 0), (0, 1))],
    ids=["long", "thin"],
)
def test_no_option_or_shape_makes_a_long_job_unstoppable(a_shape, b_shape, windows):
    a, b = (np.broadcast_to(np.uint8(1), shape) for shape in (a_shape, b_shape))
    job = job_for("gemmlowp", a, b, backend="cpu", windows=windows)
    [route] = routes_by_devices(Scheduler(), job)[1].values()
    assert route.split().program.width >= 8


def test_many_inputs_are_not_cut_into_many_windows():
    job = job_for("concatenate", [np.ones((4096, 1), np.uint8)] * 1024, axis=1, windows=4096)
    [route] = routes_by_devices(Scheduler(), job)[1].values()
    assert 1 < route.split().program.width <= 32


def test_a_guess_alone_does_not_put_a_sizeable_job_on_the_submitters_thread(rig):
    scheduler, _ = rig()
    job = job_for("pool2d", np.ones((1, 1), np.uint8), op="max", size=500, padding=499, stride=1)
    [route] = routes_by_devices(scheduler, job)[1].values()
    route.seconds, launch, threads = 1e-6, route.launch, []

    def run(*operands):
        threads.append(threading.current_thread())
        return launch.run(*operands)

    route.launch = Launch(launch.implementation, run)
    scheduler.submit(job).result()
    route.seconds = 1e-6
    scheduler.submit(job).result()
    assert [thread is threading.current_thread() for thread in threads] == [False, True]
