"""Building kernels, each for the largest groups that the driver allows it."""

from __future__ import annotations

import threading
import warnings
from typing import Any, NamedTuple, cast

import numpy as np
import pyopencl as cl

from transom.backends.opencl.source import EntryPoint, load_source, text_of
from transom.backends.opencl.traits import Traits

_building = threading.Lock()


class Built(NamedTuple):
    handle: Any
    group_size: int


class Programs:
    """A context's programs. The kernels of one share a group size, so their sums share an order."""

    def __init__(self, context: cl.Context) -> None:
        self._context = context
        self._programs: dict[EntryPoint, tuple[cl.Program, int]] = {}

    def build(self, kernel: EntryPoint, traits: Traits) -> Built:
        source, key = load_source(kernel.file), kernel._replace(name="")
        with _building, warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)  # some drivers always log a line
            # pyopencl 2025.1 says so of arguments that fit, since it only guesses a buffer's size.
            warnings.filterwarnings("ignore", "Kernel .* approaches the limit")
            if key not in self._programs:
                self._programs[key] = self._build_to_fit(kernel, traits)
            program, group_size = self._programs[key]
            handle = cl.Kernel(program, kernel.name)
            # Told the types, pyopencl sets the arguments ten times faster.
            buffers = [None] * source.signature(kernel.name).buffers
            arguments = np.dtype(f"V{len(source.pack(kernel.name, {}))}")
            handle.set_scalar_arg_dtypes([*buffers, arguments])
        return Built(handle, group_size)

    def _build_to_fit(self, kernel: EntryPoint, traits: Traits) -> tuple[cl.Program, int]:
        """A kernel that needs many registers may get smaller groups than the device's largest."""
        allowed = traits.largest_group
        for size in kernel.group_sizes:
            if size > allowed:
                continue
            program = cl.Program(self._context, text_of(kernel))
            program.build(_options(kernel, traits, size))
            if kernel.file == "product_wgmma":
                program = self._for_hopper(program)
            allowed = min(map(self._largest_group, program.all_kernels()))
            if size <= allowed:
                return program, size
        raise RuntimeError(
            f"the kernels of {kernel.file}.cl need groups of {min(kernel.group_sizes)} work-items, "
            f"and the driver allows {allowed}"
        )

    def _for_hopper(self, program: cl.Program) -> cl.Program:
        """No build option asks for sm_90a, but a binary is PTX text, which names its target."""
        ptx = program.binaries[0].replace(b".target sm_90", b".target sm_90a")
        rebuilt = cl.Program(self._context, program.devices, [ptx.replace(b"//sm_90a", b"")])
        rebuilt.build()
        return rebuilt

    def _largest_group(self, handle: cl.Kernel) -> int:
        query = cl.kernel_work_group_info.WORK_GROUP_SIZE
        return cast(int, handle.get_work_group_info(query, self._context.devices[0]))


def _options(kernel: EntryPoint, traits: Traits, group_size: int) -> list[str]:
    exact_division = traits.exact_division and "EXACT_DIVISION" in load_source(kernel.file).text
    flags = {
        "CPU_DEVICE": traits.is_cpu,
        "FUSED_MULTIPLY_ADD": traits.fma,
        "FLUSHES_SUBNORMALS": not traits.subnormals,
        "EXACT_DIVISION": exact_division,
        "PTX_PACKING": traits.has_tensor_cores,
    }
    return [
        *["-cl-fp32-correctly-rounded-divide-sqrt"] * exact_division,
        f"-cl-std={kernel.language}",
        f"-DGROUP_SIZE={group_size}",
        *(f"-D{name}" for name, on in flags.items() if on),
        *(f"-D{name}={value}" for name, value in kernel.macros),
    ]
