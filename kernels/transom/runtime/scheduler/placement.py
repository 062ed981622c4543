"""Where a job runs: the routes that its options allow, and the quickest of them just now."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection, Iterator, Sequence

from transom.backends.deadlines import windows_to_last
from transom.backends.device import Device, UnsupportedError
from transom.core.storage import Array, DeviceArray
from transom.errors import DeviceFailedError, UnsupportedBackendError
from transom.ops.stages import Stages
from transom.runtime.options import Options
from transom.runtime.planner import Plan
from transom.runtime.scheduler.job import Constraints, PreparedCall
from transom.runtime.scheduler.pool import DevicePool
from transom.runtime.scheduler.pooled_device import PooledDevice
from transom.runtime.scheduler.route import (
    SLICE_SECONDS,
    Route,
    fits,
    joint_seconds,
    launch_for,
    split_to_fit,
)
from transom.runtime.scheduler.staged_route import StagedRoute

_SMALL_SECONDS = 100e-6
"""A job that the cpu does in this time is over before a transfer would be."""
_SHAREABLE_SECONDS = 4e-3
_WINDOWS_PER_DEVICE = 8
_PIPELINED_BYTES = 256 << 20
_PIPELINED_WINDOWS = 4
"""Smaller windows cost more in their own transfers than overlapping them saves."""
_MOST_CHOSEN_WINDOWS = 1024
_LONGEST_WINDOW_SECONDS = 1.0
_RETRY_RATIO = 2.5
"""A route within this factor of the best is tried again now and then."""
_RETRY_RUNS = 2
"""In a row, since the first finds the route's threads asleep and its caches cold."""
_FIRST_RETRY, _LONGEST_RETRY_PERIOD = 16, 256
_SETTLING_PICKS = 5 * _FIRST_RETRY
"""By then, close routes have been retried three times."""
_SECONDS = operator.attrgetter("seconds")


class RouteSet:
    """The routes open to one plan under some constraints."""

    __slots__ = ("_best", "_next_retry", "_others", "_picks", "_retries", "epoch", "only", "routes")

    def __init__(self, routes: Sequence[Route], epoch: object) -> None:
        self.routes = routes
        self.epoch = epoch
        self._best, *self._others = routes
        self.only = None if self._others else self._best
        self._picks, self._next_retry = 0, _FIRST_RETRY
        self._retries: Iterator[Route] = iter(())

    def pick(self, failed: Collection[PooledDevice] = ()) -> Route:
        """The route expected to finish first among those whose devices work."""
        best = self._best
        if best.first.fault is None and not failed and self._is_far_ahead(best):
            return best
        return self._rank(failed)

    def has_settled_on(self, route: Route) -> bool:
        """Whether it is the best route, and no other is likely to overtake it."""
        return route is self._best and (self._picks > _SETTLING_PICKS or self._is_far_ahead(route))

    def _is_far_ahead(self, route: Route) -> bool:
        """Whether no other route is worth a try."""
        close = _RETRY_RATIO * (route.seconds + route.first.backlog_seconds)
        return not self._others or min(map(_SECONDS, self._others)) >= close

    def _rank(self, failed: Collection[PooledDevice]) -> Route:
        routes = self.routes
        usable = [r for r in routes if all(d.fault is None and d not in failed for d in r.devices)]
        if not usable:
            faults = {
                d.device.id: d.fault or "it failed on this job" for r in routes for d in r.devices
            }
            raise DeviceFailedError(
                "; ".join(f"{device} is out: {fault}" for device, fault in faults.items()),
                "try again, or let backend=auto choose another device",
            )
        best, *others = sorted(usable, key=Route.finish_seconds)
        self._best, self._others = best, [route for route in routes if route is not best]
        self._picks += 1
        if self._picks >= self._next_retry:
            # A route that was timed at a bad moment would otherwise never be timed again.
            self._next_retry += min(self._next_retry, _LONGEST_RETRY_PERIOD)
            close = [r for r in others if r.finish_seconds() < _RETRY_RATIO * best.finish_seconds()]
            self._retries = iter([route for route in close for _ in range(_RETRY_RUNS)])
        retried = next(self._retries, best)
        return retried if retried in others else best


def routes_for(pool: DevicePool, prepared: PreparedCall) -> RouteSet:
    """The routes of a call, which it and its plan then keep; or `UnsupportedBackendError`."""
    plan, constraints = prepared.plan, prepared.constraints
    routes: RouteSet | None = plan.compiled.get((pool.epoch, constraints))
    if routes is None:
        routes = RouteSet(_routes(pool, plan, constraints), pool.epoch)
    # Callers can ask for any number of windows, and must not fill the memory by doing so.
    if constraints.windows is None:
        prepared.routes = plan.compiled[routes.epoch, constraints] = routes
    return routes


def require_support(
    pool: DevicePool, plan: Plan, options: Options, targets: Sequence[Array] = ()
) -> None:
    """Raise the error that a job with inputs on the host would get for want of a device, if any."""
    _capable(pool, plan, Constraints(options.backend, options.device))
    if any(isinstance(target, DeviceArray) for target in targets):
        routes_for(pool, PreparedCall(plan, options._replace(windows=None), targets=targets))


def _routes(pool: DevicePool, plan: Plan, constraints: Constraints) -> list[Route]:
    home = _usable_home(pool, plan, constraints)
    for memory in constraints.target_homes:
        if home is None or memory is not home.device:
            raise UnsupportedBackendError(
                f"an output is on {memory.id}, where this job does not run",
                "pass an output on the host, or let the job run on that device",
            )
    if isinstance(plan.call.params, Stages) or (
        constraints.profile and plan.kernel.name == "graph"
    ):
        devices = [home] if home is not None else _capable(pool, plan, constraints)
        moved = 0 if home is not None else plan.call.nbytes - constraints.constant_bytes
        return [StagedRoute(plan, pooled, moved, home is not None) for pooled in devices]
    if home is not None:
        return [Route(plan, (home,), 0, resident=True, windows=constraints.windows or 1)]
    capable = _capable(pool, plan, constraints)
    moved = plan.call.nbytes - constraints.constant_bytes
    if constraints.windows is not None:
        return _requested_routes(plan, capable, moved, constraints.windows)
    quickest = min(joint_seconds(plan, [pooled], moved) for pooled in capable)
    if capable[0].device.is_host and joint_seconds(plan, capable[:1], moved) < _SMALL_SECONDS:
        capable = capable[:1]
    routes = [_solo_route(plan, pooled, moved) for pooled in capable]
    if len(capable) > 1 and quickest > _SHAREABLE_SECONDS:
        routes += _shared_routes(plan, capable, moved)
    return routes


def _usable_home(pool: DevicePool, plan: Plan, constraints: Constraints) -> PooledDevice | None:
    if constraints.home is None or constraints.device not in (None, constraints.home):
        return None
    home = pool.get(constraints.home)
    if constraints.backend not in ("auto", home.device.backend):
        return None
    try:
        launch_for(plan, home)
    except UnsupportedError:
        return None
    return home


def _capable(pool: DevicePool, plan: Plan, constraints: Constraints) -> list[PooledDevice]:
    """The devices that the options allow and that can run the plan."""
    backend, devices = constraints.backend, _allowed(pool, constraints)
    capable, reasons = [], {}
    for pooled in devices:
        try:
            launch_for(plan, pooled)
            if not fits(plan.call, pooled.device):
                split_to_fit(plan.call, [pooled], 2)
        except UnsupportedError as error:
            reasons[pooled.device.id] = str(error)
        else:
            capable.append(pooled)
    if not capable:
        raise UnsupportedBackendError(
            "; ".join(f"{device} cannot run this: {why}" for device, why in reasons.items())
            or _why_unavailable(pool, backend),
            None if backend == "auto" else "leave backend and device out to let the server choose",
        )
    return capable


def _why_unavailable(pool: DevicePool, backend: str) -> str:
    names = (pool.auto_backends or ("cpu",)) if backend == "auto" else (backend,)
    return "; ".join(f"{name} is unavailable: {pool.unavailable[name]}" for name in names)


def _allowed(pool: DevicePool, constraints: Constraints) -> Sequence[PooledDevice]:
    if constraints.device is not None:
        return [pool.get(constraints.device)]
    return pool.for_auto() if constraints.backend == "auto" else pool.open(constraints.backend)


def _requested_routes(
    plan: Plan, capable: Sequence[PooledDevice], moved: int, count: int
) -> list[Route]:
    """The caller's windows, offered to every device that works."""
    devices = tuple(pooled for pooled in capable if pooled.fault is None) or tuple(capable)
    count = max(count, *(_fewest_windows(plan, d.device) for d in devices))
    shared = Route(plan, devices, moved, windows=count)
    return [shared] if shared.is_split else [Route(plan, (pooled,), moved) for pooled in devices]


def _solo_route(plan: Plan, pooled: PooledDevice, moved: int) -> Route:
    count = max(_slices(plan, [pooled], moved), _fewest_windows(plan, pooled.device))
    if count == 1 and not pooled.device.shares_cpu and _gains_by_pipelining(plan, moved):
        count = _PIPELINED_WINDOWS
    return Route(plan, (pooled,), moved, windows=count)


def _shared_routes(plan: Plan, capable: Sequence[PooledDevice], moved: int) -> list[Route]:
    """All the devices together, except any so slow that its one window would delay the rest."""
    alone = {pooled: joint_seconds(plan, [pooled], moved) for pooled in capable}
    devices = tuple(d for d in capable if alone[d] < _WINDOWS_PER_DEVICE * min(alone.values()))
    if len(devices) < 2:
        return []
    count = max(_WINDOWS_PER_DEVICE * len(devices), _slices(plan, devices, moved))
    shared = Route(plan, devices, moved, windows=count)
    return [shared] if shared.is_split else []


def _fewest_windows(plan: Plan, device: Device) -> int:
    """The windows that a job needs to meet a deadline and to fit, whatever its caller asks."""
    to_stop = windows_to_last(_LONGEST_WINDOW_SECONDS, device, plan.call, plan.scratch_bytes)
    to_fit = 1 if fits(plan.call, device) else 2  # from 2, splitting goes on until windows fit
    return max(to_fit, min(int(to_stop), _MOST_CHOSEN_WINDOWS))


def _slices(plan: Plan, devices: Sequence[PooledDevice], moved: int) -> int:
    """How many windows let other jobs take turns with a long one."""
    # A job made of steps stops for its deadline between them, so its windows can be longer.
    longest = SLICE_SECONDS * (10 if plan.scratch_bytes else 1)
    seconds = joint_seconds(plan, devices, moved) * len(devices)
    return 1 if seconds < 2 * longest else min(math.ceil(seconds / longest), _MOST_CHOSEN_WINDOWS)


def _gains_by_pipelining(plan: Plan, moved: int) -> bool:
    """Whether windows would let long transfers overlap without sending much twice."""
    if moved < _PIPELINED_BYTES:
        return False
    program = plan.call.operation.split(plan.call, _PIPELINED_WINDOWS)
    sent = sum(window.call.nbytes for phase in program.phases for window in phase)
    return sent <= 1.25 * plan.call.nbytes
