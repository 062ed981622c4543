"""A real device behind a wrapper that tests can hold up, break, shrink and watch."""

import threading

from transom.backends.device import Device, Launch
from transom.core.storage import DeviceArray

PATIENCE_SECONDS = 60


class Rigged(Device):
    """Passes everything on to `inner`; `before_launch(call)` may block or raise."""

    def __init__(self, inner, **overrides):
        self.inner = inner
        for name in ("id", "backend", "name", "is_host", "shares_cpu", "buffer_bytes"):
            setattr(self, name, getattr(inner, name))
        self.memory_bytes = inner.memory_bytes
        vars(self).update(overrides)
        self.launched = []
        self.uploaded_bytes = 0
        self.before_launch = lambda call: None
        self.after_download = lambda target: None

    def prepare(self, call):
        launch = self.inner.prepare(call)

        def run(inputs, outputs, memos):
            self.before_launch(call)
            self.launched.append(call)
            return launch.run(inputs, outputs, memos)

        return Launch(launch.implementation, run)

    def allocate(self, shape, dtype):
        return self.inner.allocate(shape, dtype)

    def upload(self, source):
        self.uploaded_bytes += source.nbytes
        return self.inner.upload(source)

    def fetch(self, array, memo=None):
        own = isinstance(array, DeviceArray) and array.memory is self.inner
        return array if own else super().fetch(array, memo)

    def download(self, source, target):
        self.inner.download(source, target)
        self.after_download(target)

    def synchronize(self):
        self.inner.synchronize()


class Gate:
    """As `before_launch`, holds every launch until it is opened."""

    def __init__(self):
        self.arrivals = threading.Semaphore(0)
        self.opened = threading.Event()

    def __call__(self, call):
        self.arrivals.release()
        assert self.opened.wait(PATIENCE_SECONDS)

    def wait_for_launch(self):
        assert self.arrivals.acquire(timeout=PATIENCE_SECONDS)
