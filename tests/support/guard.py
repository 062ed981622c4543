"""Arrays that lie against an inaccessible page, so that a stray access kills the process."""

import ctypes
import mmap

import numpy as np

_PROT_NONE = 0
_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def guarded(array, at_end=True):
    """A dense copy whose last byte, or else whose first, is next to such a page."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    region = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, page + room):
        if _mprotect(region.ctypes.data + start, page, _PROT_NONE):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    copy = np.ndarray(array.shape, array.dtype, region, page + (room - array.nbytes) * at_end)
    copy[...] = array
    return copy
