"""Finding the OpenCL devices, and what each of them can do."""

from __future__ import annotations

import pyopencl as cl

from transom.backends.opencl.device import OpenclDevice
from transom.backends.opencl.source import GROUP_SIZES
from transom.backends.opencl.traits import PRODUCT_PATHS, Traits
from transom.core.devices import UnavailableError
from transom.errors import InvalidParamsError, quote

_LEAST_LOCAL_BYTES = 32 << 10
_LEAST_ARGUMENT_BYTES = 1 << 10
"""The full profile promises both of these, and the embedded profile neither."""
_LEAST_WGMMA_DRIVER = 580
"""Known to grant a kernel more local memory than the 48 KiB that it reports."""
_INSTALL = "install the GPU's OpenCL driver, or PoCL (pocl-opencl-icd, or transom[pocl])"


def find_devices(path: str | None) -> list[OpenclDevice]:
    """The devices that can run the kernels, with 8-bit products on `path` if one is named."""
    if path is not None and path not in PRODUCT_PATHS:
        raise InvalidParamsError(
            f"there is no OpenCL path {quote(path)}; "
            f"set TRANSOM_OPENCL_PATH to one of {', '.join(PRODUCT_PATHS)}, or leave it unset"
        )
    devices: list[OpenclDevice] = []
    reasons = []
    for handle in sorted(_handles(), key=_is_cpu):
        # Beside a GPU it would gain nothing.
        if _is_cpu(handle) and devices and not devices[0].shares_cpu:
            break
        try:
            devices.append(OpenclDevice(f"opencl:{len(devices)}", handle, _traits(handle, path)))
        except (UnavailableError, cl.Error) as error:
            reasons.append(f"{handle.name.strip()}: {error}")
    if not devices:
        raise UnavailableError("; ".join(reasons))
    return devices


def product_paths(handle: cl.Device) -> list[str]:
    """The ways in which a device can run 8-bit products, fastest first."""
    extensions, capability, driver = handle.extensions.split(), (0, 0), 0
    if "cl_nv_device_attribute_query" in extensions and "CUDA" in handle.platform.name:
        capability = handle.compute_capability_major_nv, handle.compute_capability_minor_nv
        driver = int(handle.driver_version.partition(".")[0])
    offered = {
        "wgmma": capability == (9, 0) and driver >= _LEAST_WGMMA_DRIVER,
        "mma": capability >= (8, 0),
        "dp4a": capability >= (6, 1),
        "arm-dot": "cl_arm_integer_dot_product_int8" in extensions,
        "khr-dot": "cl_khr_integer_dot_product" in extensions and _version(handle) >= (3, 0),
        "portable": True,
    }
    return [path for path in PRODUCT_PATHS if offered[path]]


def _handles() -> list[cl.Device]:
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise UnavailableError(f"no OpenCL platform was found ({error}); {_INSTALL}") from error
    handles = []
    for platform in platforms:
        try:
            handles += platform.get_devices()
        except cl.Error:
            continue  # some drivers report having no device as an error
    if not handles:
        names = ", ".join(platform.name for platform in platforms)
        raise UnavailableError(
            f"no OpenCL platform lists a device ({names}); "
            "a GPU needs its device files, and PoCL a writable POCL_CACHE_DIR"
        )
    return handles


def _is_cpu(handle: cl.Device) -> bool:
    return bool(handle.type & cl.device_type.CPU) and not handle.type & cl.device_type.GPU


def _version(handle: cl.Device) -> tuple[int, ...]:
    return tuple(map(int, handle.version.split()[1].split(".")[:2]))


def _traits(handle: cl.Device, path: str | None) -> Traits:
    floats, paths = handle.single_fp_config, product_paths(handle)
    full_profile = handle.profile == "FULL_PROFILE"
    largest_group = min(handle.max_work_item_sizes[0], handle.max_work_group_size)
    needs = {
        "OpenCL 1.2": _version(handle) >= (1, 2),
        "a compiler": handle.available and handle.compiler_available,
        "little-endian memory": handle.endian_little,
        "64-bit integers": full_profile or "cles_khr_int64" in handle.extensions,
        "IEEE rounding": floats & cl.device_fp_config.ROUND_TO_NEAREST,
        "infinities and NaNs": floats & cl.device_fp_config.INF_NAN,
        f"groups of {min(GROUP_SIZES)} work-items": largest_group >= min(GROUP_SIZES),
        "32 KiB of local memory": handle.local_mem_size >= _LEAST_LOCAL_BYTES,
        "1 KiB of kernel arguments": handle.max_parameter_size >= _LEAST_ARGUMENT_BYTES,
        f"the {path} path": path is None or path in paths,
    }
    if missing := [need for need, met in needs.items() if not met]:
        raise UnavailableError(f"it lacks {' and '.join(missing)}")
    return Traits(
        path=path or paths[0],
        paths=tuple(paths),
        is_cpu=_is_cpu(handle),
        subnormals=bool(floats & cl.device_fp_config.DENORM),
        f16_subnormals=full_profile,
        fma=bool(floats & cl.device_fp_config.FMA),
        f64="cl_khr_fp64" in handle.extensions,
        exact_division=bool(floats & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        compute_units=handle.max_compute_units,
        largest_group=largest_group,
    )
