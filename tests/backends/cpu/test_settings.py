"""The thread budget and the choice of ISA."""

import os

import numpy as np
import pytest

from transom import Tensor, _native
from transom.backends.cpu import open_devices
from transom.core.control_groups import cgroup_cores
from transom.core.request import Request
from transom.core.threads import thread_budget
from transom.errors import InvalidParamsError
from transom.ops.registry import KERNELS
from transom.runtime.scheduler import prepare_job

V1_PERIOD = {"cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ("0::/a:b", {"a:b/cpu.max": "400000 100000"}, 4),
        ("0::/", {"cpu.max": "nonsense"}, None),
        ("3:cpu,cpuacct:/docker/1f", {"cpu/cpu.cfs_quota_us": "250000", **V1_PERIOD}, 3),
        ("3:cpu,cpuacct:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1", **V1_PERIOD}, None),
        ("3:cpuset:/", {"cpu/cpu.cfs_quota_us": "250000", **V1_PERIOD}, None),
        ("", {}, None),
    ],
)
def test_cgroup_quotas(tmp_path, groups, files, cores):
    tree = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{k}": v for k, v in files.items()}
    for name, text in tree.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cgroup_cores(tmp_path) == cores


@pytest.mark.parametrize(
    ("setting", "affinity", "quota", "budget"),
    [("", 8, None, 8), ("3", 8, None, 3), (" 64 ", 8, None, 8), ("6", 8, 2, 2), ("", 1, 4, 1)],
)
def test_the_budget_is_the_least_limit(monkeypatch, setting, affinity, quota, budget):
    monkeypatch.setenv("TRANSOM_THREADS", setting)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(affinity)), raising=False)
    monkeypatch.setattr("transom.core.threads.cgroup_cores", lambda: quota)
    assert thread_budget() == budget
    assert open_devices()[0].describe()["threads"] == budget


@pytest.mark.parametrize("setting", ["0", "-1", "two", "1.5"])
def test_a_bad_thread_setting_is_named(monkeypatch, setting):
    monkeypatch.setenv("TRANSOM_THREADS", setting)
    with pytest.raises(InvalidParamsError, match=f"TRANSOM_THREADS is '{setting}'"):
        thread_budget()


@pytest.mark.parametrize("isa", _native.supported_isas())
def test_the_isa_setting_chooses_the_code(monkeypatch, isa):
    monkeypatch.setenv("TRANSOM_ISA", isa.upper())
    [device] = open_devices()
    x = Tensor(np.ones(3, np.uint8))
    call = prepare_job(KERNELS["add"], Request({"a": x, "b": x})).plan.call
    lanes = {"avx512-vnni": "avx2", "amx": "avx2"}.get(isa, isa.partition("-")[0])
    assert device.describe()["isa"] == isa
    assert device.prepare(call).implementation == f"add_u8_{lanes}"


@pytest.mark.parametrize("isa", sorted({"avx2", "neon", "mmx"} - set(_native.supported_isas())))
def test_an_isa_that_the_cpu_lacks_is_an_error(monkeypatch, isa):
    monkeypatch.setenv("TRANSOM_ISA", isa)
    with pytest.raises(
        InvalidParamsError, match=f"no ISA '{isa}'; set TRANSOM_ISA to one of scalar"
    ):
        open_devices()
    with pytest.raises(ValueError, match="lacks"):
        _native.Target(isa, 1)
