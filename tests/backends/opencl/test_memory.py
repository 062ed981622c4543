"""The buffer pool and the staged transfers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.jobs import image
from support.samples import samples, scatter
from transom.backends.opencl import open_devices, transfer
from transom.backends.opencl.buffers import BufferPool
from transom.backends.opencl.timeline import Stretch
from transom.core.cache import Memo
from transom.core.storage import to_host

KIB = 1024


@pytest.fixture
def pool(device):
    return BufferPool(device.executor.queue, 64 * KIB, largest=48 * KIB, idle_limit=32 * KIB)


def test_a_buffer_is_reused_only_once_it_is_free(pool):
    first, second = pool.take(5000), pool.take(5000)
    buffer = first.buffer
    assert second.buffer is not buffer
    del first
    assert pool.take(6000).buffer is buffer


def test_an_upload_gets_a_new_buffer_rather_than_wait_for_a_kernel(device, pool):
    busy, kernel = pool.take(5000), transfer.cl.UserEvent(device.executor.queue.context)
    buffer, busy.last_use = busy.buffer, Stretch(device.executor.timeline)
    busy.last_use.marker = kernel
    del busy
    with ThreadPoolExecutor(1) as thread:
        try:
            other = thread.submit(pool.take_unused, 5000).result(timeout=60)
        finally:
            kernel.set_status(transfer.cl.command_execution_status.COMPLETE)
    assert other.buffer is not buffer
    assert pool.take_unused(5000).buffer is buffer


def test_idle_buffers_are_bounded(pool):
    blocks = [pool.take(size * KIB) for size in (8, 12, 16, 20)]
    blocks.clear()
    assert 0 < pool.held_bytes == pool.idle_bytes <= 32 * KIB


def test_idle_buffers_make_room_and_only_then_memory_runs_out(pool):
    pool.take(32 * KIB)
    kept = pool.take(48 * KIB)
    with pytest.raises(MemoryError, match="49,152 of 65,536"):
        pool.take(32 * KIB)
    del kept
    assert pool.take(32 * KIB).nbytes == 32 * KIB


def test_a_device_that_is_opened_twice_has_two_copies_of_a_constant(device):
    values, memo = image(8), Memo()
    for each in device, open_devices()[0]:
        assert each.fetch(values, memo).memory is each


def test_an_array_past_32_bit_indices_is_refused(device):
    with pytest.raises(MemoryError, match="do not fit one buffer"):
        device.allocate((2**31,), np.dtype(np.uint8))


@pytest.mark.parametrize("threads", [1, 4])
def test_any_host_array_passes_through_the_staging_pieces(device, monkeypatch, threads):
    monkeypatch.setattr(transfer, "PIECE_BYTES", 256)
    monkeypatch.setattr(transfer, "_SMALLEST_STAGED_BYTES", 0)
    staged = transfer.Transfers(device.executor.queue.context, threads, shared_memory=False)
    monkeypatch.setattr(device, "_transfers", staged)
    for draw, sample in samples("transpose", 40, budget=1500):
        values = sample.inputs["x"].numpy()
        target = scatter(draw, np.zeros_like(values))
        device.download(device.upload(scatter(draw, values)), target)
        assert target.tobytes() == values.tobytes()


def test_an_interrupted_transfer_leaves_no_copy_under_way(device, monkeypatch):
    context, complete = device.executor.queue.context, transfer.cl.command_execution_status.COMPLETE
    gate, block = transfer.cl.UserEvent(context), device.pool.take(512)
    opener = threading.Timer(0.1, gate.set_status, [complete])

    def interrupted(channel, buffer, pieces):
        transfer.cl.enqueue_barrier(channel.queue, wait_for=[gate])
        opener.start()
        raise KeyboardInterrupt

    monkeypatch.setattr(transfer.Channel, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        transfer.Transfers(context, 1, shared_memory=True).write(block.buffer, image(1024)[::2])
    assert gate.command_execution_status == complete


def test_staging_does_not_ask_for_amx(monkeypatch):
    monkeypatch.delattr(transfer._native, "supported_isas")
    source, target = image(30, 20), np.zeros((20, 30), np.uint8)
    transfer.HostCopier(2).copy(source.T, target)
    assert np.array_equal(target, source.T)


def test_a_large_broadcast_array_and_a_block_of_it(device):
    x = np.broadcast_to(image(1, 3001), (3000, 3001))
    held = device.upload(x)
    assert np.array_equal(to_host(held), x)
    assert np.array_equal(to_host(held[5:900, 7:3000]), x[5:900, 7:3000])


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.int64])
def test_an_unaligned_array_passes_through_the_staging_pieces(device, dtype):
    def unaligned():
        return np.ndarray((70, 33), dtype, image(70 * 33 * 8 + 1), offset=1).T

    source, target = unaligned(), unaligned()
    source[...], target[...] = image(33, 70), 0
    device.download(device.upload(source), target)
    assert np.array_equal(target, source)
