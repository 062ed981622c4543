"""`transom check` passes a right device, and catches each way in which one can be wrong."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import transom
from support.server import serving
from transom.api import calls as api
from transom.backends.device import Launch, UnsupportedError
from transom.backends.reference import ReferenceDevice
from transom.errors import UnsupportedBackendError
from transom.runtime.planner import forget_plans
from transom.runtime.scheduler import DevicePool, Scheduler
from transom_service.cli import main
from transom_service.cli.check_display import check_and_show
from transom_service.cli.checker import check


class Suspect(ReferenceDevice):
    """Right, except for what `meddle` does to its outputs."""

    id, backend, name = "cpu:0", "cpu", "[bold]suspect"

    def __init__(self, meddle, refuses):
        self.meddle, self.refuses = meddle, refuses

    def prepare(self, call):
        if self.refuses(call):
            raise UnsupportedError("it has no such unit")
        right = super().prepare(call)

        def run(inputs, outputs, memos):
            windows = right.run(inputs, outputs, memos)
            self.meddle(outputs[0])
            return windows

        return Launch("suspect", run)


@pytest.fixture
def install(monkeypatch):
    schedulers = []

    def forget_shortcuts():
        """They would go on running on the device of an earlier scheduler."""
        for kernel in transom.ops.registry.KERNELS.values():
            forget_plans(kernel)

    def install(meddle=lambda out: None, refuses=lambda call: False):
        forget_shortcuts()
        schedulers.append(Scheduler(DevicePool({"cpu": lambda: [Suspect(meddle, refuses)]})))
        monkeypatch.setattr(api, "default_scheduler", lambda: schedulers[-1])

    yield install
    forget_shortcuts()
    for scheduler in schedulers:
        scheduler.close()


def test_a_right_device_passes_every_kernel(install):
    install()
    report = check(transom)
    assert report.ok
    assert {kernel for kernel, _ in report.tallies} == set(transom.ops.registry.KERNELS)
    assert all(tally.passed == tally.total > 2 for tally in report.tallies.values())


def test_the_fingerprint_follows_the_results_and_not_the_devices(install):
    def fingerprint(**arguments):
        return check(transom, ["add", "reduce"], **arguments).digest.hexdigest()

    on_cpu = fingerprint(devices=["cpu:0"])
    assert fingerprint() == on_cpu != fingerprint(devices=["cpu:0"], seed=1)
    install()
    assert fingerprint() == on_cpu
    install(lambda out: out.fill(0))
    assert fingerprint() != on_cpu


def test_the_fingerprint_does_not_follow_the_order_of_the_kernels():
    names = ["absolute_difference", "tile"]
    one, other = (check(transom, each, ["cpu:0"]) for each in (names, names[::-1]))
    assert one.digest.digest() == other.digest.digest()


def test_a_reader_that_leaves_early_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    command = [Path(sys.executable).with_name("transom"), "kernels", "NEGather"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_one_wrong_bit_in_one_type_fails(install, capsys):
    def flip_last_bit(out):
        if out.dtype == np.float16:
            out = out.view(np.uint16)
            out[(-1,) * out.ndim] ^= 1

    install(flip_last_bit)
    assert not check_and_show(transom, ["add", "integral_image"], [], seed=0)
    shown = capsys.readouterr().out
    assert "cpu:0 DIFFERS in add: (f16, f16) -> f16" in shown
    assert "DIFFERS in integral_image" not in shown
    assert "cpu:0 is [bold]suspect" in shown
    assert shown.splitlines()[-1].startswith("FAILED")


def test_a_device_that_breaks_fails(install):
    install(lambda out: 1 / 0)
    report = check(transom, ["integral_image"])
    assert not report.ok
    assert "device_failed" in report.tallies["integral_image", "cpu:0"].differences[0]


def test_refusals_are_shown_and_do_not_fail(install, capsys):
    install(refuses=lambda call: call.outputs[0].dtype in ("f16", "u32", "s64"))
    assert check_and_show(transom, ["add", "integral_image"], ["cpu:0"], seed=0)
    shown = capsys.readouterr().out
    assert ["integral_image", "refused"] in [line.split() for line in shown.splitlines()]
    assert "cpu:0 refused some of add" in shown
    assert "it has no such unit" in shown


def test_checking_nothing_fails(install):
    install(refuses=lambda call: True)
    assert not check(transom, ["add"]).ok
    with pytest.raises(UnsupportedBackendError, match="did you mean 'cpu:0'"):
        check(transom, devices=["cpu:1"])


def test_the_command_checks_a_server_and_its_status_says_how_that_went(capsys):
    def add_one(out):
        if out.dtype == np.float16:
            out += 1

    scheduler = Scheduler(DevicePool({"cpu": lambda: [Suspect(add_one, lambda call: False)]}))
    with serving(scheduler, api_keys="key") as server:
        command = ["check", "--url", server.url, "--kernel", "integral_image"]
        assert main(command) == 1
        assert "unauthorized" in capsys.readouterr().err
        assert main([*command, "--api-key", "key"]) == 0
        assert main([*command, "--api-key", "key", "--kernel", "add"]) == 1
    assert "cpu:0 DIFFERS in add: (f16, f16) -> f16" in capsys.readouterr().out
