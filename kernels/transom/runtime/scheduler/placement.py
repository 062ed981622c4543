"""Where a job runs: the routes that its options allow, and the quickest of them just now."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from transom.backends.device import UnsupportedError
from transom.errors import DeviceFailedError, UnsupportedBackendError
from transom.runtime.options import Options
from transom.runtime.planner import Plan
from transom.runtime.scheduler.job import Situation
from transom.runtime.scheduler.member import Member
from transom.runtime.scheduler.pool import DevicePool
from transom.runtime.scheduler.route import (
    SLICE_SECONDS,
    Route,
    fits,
    joint_seconds,
    launch_for,
    split_to_fit,
)

_SMALL_SECONDS = 100e-6
"""No transfer could win back its latency on a job that the cpu does in this time."""
_SHAREABLE_SECONDS = 4e-3
_WINDOWS_PER_DEVICE = 8
_PIPELINED_BYTES = 256 << 20
_PIPELINED_WINDOWS = 4
"""Smaller windows cost more in their own transfers than their overlap wins."""
_MOST_CHOSEN_WINDOWS = 1024
_LONGEST_WINDOW_SECONDS = 1.0
_LARGEST_WINDOW_ELEMENTS = 1 << 25
"""Bounds the harm of a guess that is far too low, as it is for very thin shapes."""
_RETRIAL_PERIOD = 32
_RETRIAL_RATIO = 2.5
_LONGEST_FOREGONE_SECONDS = 2e-3
"""A longer job loses nothing by being placed, and timed, every time."""


class Choice:
    """The routes open to one plan in one situation."""

    __slots__ = ("_picks", "routes")

    def __init__(self, routes: Sequence[Route]) -> None:
        self.routes = routes
        self._picks = 0

    def pick(self, failed: Collection[Member] = ()) -> Route:
        """The route expected to finish first among those whose devices work."""
        routes = self.routes
        if len(routes) == 1 and not failed and routes[0].members[0].fault is None:
            return routes[0]
        usable = [r for r in routes if all(m.fault is None and m not in failed for m in r.members)]
        if not usable:
            faults = {
                m.device.id: m.fault or "it failed on this job" for r in routes for m in r.members
            }
            raise DeviceFailedError(
                "; ".join(f"{device} is out: {fault}" for device, fault in faults.items()),
                "try again, or let backend=auto choose another device",
            )
        best, *others = sorted(usable, key=Route.finish_seconds)
        self._picks += 1
        if self._picks % _RETRIAL_PERIOD:
            return best
        # A rival that was measured at a bad moment would otherwise never get to clear its name.
        rivals = [r for r in others if r.finish_seconds() < _RETRIAL_RATIO * best.finish_seconds()]
        return rivals[self._picks // _RETRIAL_PERIOD % len(rivals)] if rivals else best

    def foregone(self) -> Route | None:
        """The route that a job would always take while nothing is queued, if there is one."""
        best, *others = sorted(self.routes, key=lambda route: route.seconds)
        if not others:
            return best
        is_far_ahead = _RETRIAL_RATIO * best.seconds <= others[0].seconds
        return best if is_far_ahead and best.seconds < _LONGEST_FOREGONE_SECONDS else None


def choice_for(pool: DevicePool, plan: Plan, situation: Situation) -> Choice:
    """The routes for a plan, remembered with it, or `UnsupportedBackendError`."""
    known: Choice | None = plan.routes.get((pool.epoch, situation))
    if known is not None:
        return known
    choice = Choice(_routes(pool, plan, situation))
    # Callers can ask for any number of windows, and must not fill the memory by doing so.
    if situation.windows is None:
        plan.routes[pool.epoch, situation] = choice
    return choice


def require_support(pool: DevicePool, plan: Plan, options: Options) -> None:
    """Raise the error that a job of host tensors would get for want of a device, if any."""
    _able(pool, plan, Situation(options.backend, options.device))


def _routes(pool: DevicePool, plan: Plan, situation: Situation) -> list[Route]:
    if (home := _usable_home(pool, plan, situation)) is not None:
        return [Route(plan, (home,), 0, resident=True, windows=situation.windows or 1)]
    able = _able(pool, plan, situation)
    moved = plan.call.nbytes - situation.kept_bytes
    if situation.windows is not None:
        return _requested_routes(plan, able, moved, situation.windows)
    quickest = min(joint_seconds(plan, [member], moved) for member in able)
    if able[0].device.is_host and joint_seconds(plan, able[:1], moved) < _SMALL_SECONDS:
        able = able[:1]
    routes = [_solo_route(plan, member, moved) for member in able]
    if len(able) > 1 and quickest > _SHAREABLE_SECONDS:
        routes += _shared_routes(plan, able, moved)
    return routes


def _usable_home(pool: DevicePool, plan: Plan, situation: Situation) -> Member | None:
    if situation.home is None or situation.device not in (None, situation.home):
        return None
    home = pool.member(situation.home)
    if situation.backend not in ("auto", home.device.backend):
        return None
    try:
        launch_for(plan, home)
    except UnsupportedError:
        return None
    return home


def _able(pool: DevicePool, plan: Plan, situation: Situation) -> list[Member]:
    """The devices that the options allow and that can run the plan."""
    backend, members = situation.backend, _allowed(pool, situation)
    able, reasons = [], {}
    for member in members:
        try:
            launch_for(plan, member)
            if _fewest(plan, member) > 1:
                split_to_fit(plan.call, [member], 2)
        except UnsupportedError as error:
            reasons[member.device.id] = str(error)
        else:
            able.append(member)
    if not able:
        raise UnsupportedBackendError(
            "; ".join(f"{device} cannot run this: {why}" for device, why in reasons.items())
            or _absence(pool, backend),
            None if backend == "auto" else "leave backend and device out to let the server choose",
        )
    if plan.promise == "bounded":
        # Bounded results differ between backends and models, so timing must not choose among them.
        first = able[0].device
        able = [m for m in able if (m.device.backend, m.device.name) == (first.backend, first.name)]
    return able


def _absence(pool: DevicePool, backend: str) -> str:
    names = (pool.auto_backends or ("cpu",)) if backend == "auto" else (backend,)
    return "; ".join(f"{name} is unavailable: {pool.unavailable[name]}" for name in names)


def _allowed(pool: DevicePool, situation: Situation) -> Sequence[Member]:
    if situation.device is not None:
        return [pool.member(situation.device)]
    return pool.for_auto() if situation.backend == "auto" else pool.members(situation.backend)


def _requested_routes(plan: Plan, able: Sequence[Member], moved: int, count: int) -> list[Route]:
    """The caller's windows, offered to every device that works."""
    members = tuple(member for member in able if member.fault is None) or tuple(able)
    count = max(count, *(max(_fewest(plan, m), _stoppable(plan, m)) for m in members))
    shared = Route(plan, members, moved, windows=count)
    return [shared] if shared.is_split else [Route(plan, (member,), moved) for member in members]


def _solo_route(plan: Plan, member: Member, moved: int) -> Route:
    count = max(_slices(plan, [member], moved), _fewest(plan, member), _stoppable(plan, member))
    if count == 1 and not member.device.shares_cpu and _gains_by_pipelining(plan, moved):
        count = _PIPELINED_WINDOWS
    return Route(plan, (member,), moved, windows=count)


def _shared_routes(plan: Plan, able: Sequence[Member], moved: int) -> list[Route]:
    """All the devices together, except any so slow that its one window would delay the rest."""
    alone = {member: joint_seconds(plan, [member], moved) for member in able}
    members = tuple(m for m in able if alone[m] < _WINDOWS_PER_DEVICE * min(alone.values()))
    if len(members) < 2:
        return []
    count = max(_WINDOWS_PER_DEVICE * len(members), _slices(plan, members, moved))
    shared = Route(plan, members, moved, windows=count)
    return [shared] if shared.is_split else []


def _fewest(plan: Plan, member: Member) -> int:
    """1 if the device can take the call whole; from 2, splitting goes on until windows fit."""
    return 1 if member.device.is_host or fits(plan.call, member.device) else 2


def _stoppable(plan: Plan, member: Member) -> int:
    """The windows without which a job would run far past its deadline, whatever its caller asks.

    They follow from the specs and not from measurements, so `windows` means the same at any load.
    """
    by_time = int(member.speeds.roofline_seconds(plan) / _LONGEST_WINDOW_SECONDS)
    by_size = plan.call.output.size // _LARGEST_WINDOW_ELEMENTS if member.device.shares_cpu else 0
    return min(max(by_time, by_size), _MOST_CHOSEN_WINDOWS)


def _slices(plan: Plan, members: Sequence[Member], moved: int) -> int:
    """How many windows keep a long job from holding a device for long."""
    # A job made of steps stops for its deadline between them, so it can be left in longer pieces.
    longest = SLICE_SECONDS * (10 if plan.scratch_bytes else 1)
    seconds = joint_seconds(plan, members, moved) * len(members)
    return 1 if seconds < 2 * longest else min(math.ceil(seconds / longest), _MOST_CHOSEN_WINDOWS)


def _gains_by_pipelining(plan: Plan, moved: int) -> bool:
    """Whether windows would let long transfers overlap without sending much twice."""
    if moved < _PIPELINED_BYTES:
        return False
    program = plan.call.operation.split(plan.call, _PIPELINED_WINDOWS)
    sent = sum(window.call.nbytes for phase in program.phases for window in phase)
    return sent <= 1.25 * plan.call.nbytes
