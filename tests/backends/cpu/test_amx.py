"""Sharing a process with AMX, whose registers Linux lends only on request.

A CPU without it has to pass too, with its own best ISA.
"""

import os
import sys
import textwrap

import pytest

from support.programs import run
from transom import _native

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="calls Linux's sigaltstack")

BEST = _native.supported_isas()[-1]
BEST_BUT_AMX = [isa for isa in _native.supported_isas() if isa != "amx"][-1]

PRELUDE = """
    import ctypes, os
    import numpy as np
    import transom

    class Stack(ctypes.Structure):
        _fields_ = [("base", ctypes.c_void_p), ("flags", ctypes.c_int), ("size", ctypes.c_size_t)]

    memory = ctypes.create_string_buffer(8192)  # SIGSTKSZ, as older programs have it

    def install_small_signal_stack():
        stack = Stack(ctypes.addressof(memory), 0, len(memory))
        assert ctypes.CDLL(None).sigaltstack(ctypes.byref(stack), None) == 0

    def multiply():
        a = np.random.default_rng(0).integers(0, 256, (160, 160), np.uint8)
        product = transom.gemmlowp(a, a, backend="cpu")
        assert np.array_equal(product.numpy(), a.astype(np.int32) @ a)
        print(product.info.implementation, flush=True)
"""


def implementations(body, isa=""):
    script = textwrap.dedent(PRELUDE) + textwrap.dedent(body)
    return run(sys.executable, "-c", script, env=os.environ | {"TRANSOM_ISA": isa}).stdout.split()


def test_a_small_signal_stack_leaves_the_next_best_isa():
    used = implementations("install_small_signal_stack(); multiply()")
    assert used == [f"gemmlowp_u8_{BEST_BUT_AMX}"]


def test_naming_another_isa_leaves_small_signal_stacks_allowed():
    used = implementations("multiply(); install_small_signal_stack()", BEST_BUT_AMX)
    assert used == [f"gemmlowp_u8_{BEST_BUT_AMX}"]


def test_other_threads_and_forked_children_keep_the_best_isa():
    used = implementations("""
        import threading
        opened = threading.Event()
        older = threading.Thread(target=lambda: opened.wait() and multiply(), daemon=True)
        older.start()
        multiply()
        opened.set()
        older.join()
        if os.fork() == 0:
            multiply()
            os._exit(0)
        os.wait()
    """)
    assert used == [f"gemmlowp_u8_{BEST}"] * 3
