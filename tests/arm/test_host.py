"""The code that runs is Arm code, of the instruction set that run.py expects of this CPU."""

import os
import platform

import numpy as np

import transom

ISA = os.environ["TRANSOM_TEST_ISA"]


def test_the_expected_isa_is_chosen():
    assert platform.machine() == "aarch64"
    [cpu] = [device for device in transom.devices()["devices"] if device["backend"] == "cpu"]
    assert cpu["isa"] == ISA


def test_lanes_are_neon():
    x = np.full(100, 200, np.uint8)
    total = transom.run("add", x, x, backend="cpu")
    assert total.info.implementation.endswith("_neon")
    assert total.tolist() == [255] * 100
