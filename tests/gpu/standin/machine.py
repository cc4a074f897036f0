"""Two pretended GPUs, their streams, and the count of everything that crosses to the host."""

import collections
import contextlib
import itertools
import threading

from gpu.standin import wheel

events = collections.Counter()
"""The number of each of "upload", "download", "sync" and "launch" (of a generated kernel) so far."""

driver = {"version": 13000, "status": 0, "devices": 2}
_POINTERS = itertools.count(0x100)


@contextlib.contextmanager
def counting():
    """A counter that holds, after the block, the events within it."""
    before, during = events.copy(), collections.Counter()
    yield during
    during.update(events - before)


class _Current(threading.local):
    def __init__(self):
        self.devices, self.streams = [0], []


current = _Current()


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


def getDeviceCount():
    if driver["status"]:
        raise CUDARuntimeError(driver["status"])
    return driver["devices"]


def getDevice():
    return current.devices[-1]


def driverGetVersion():
    return driver["version"]


class Device:
    def __init__(self, device=None):
        self.id = getDevice() if device is None else int(device)

    compute_capability = "90 (a stand-in)"

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __enter__(self):
        if self.id >= getDeviceCount():
            raise CUDARuntimeError(101)
        current.devices.append(self.id)
        return self

    def __exit__(self, *exception):
        current.devices.pop()

    def synchronize(self):
        events["sync"] += 1


class Stream:
    def __init__(self, *args, **keywords):
        wheel.bind("cupy.cuda.Stream", *args, **keywords)
        self.ptr = next(_POINTERS)

    def __enter__(self):
        current.streams.append(self)
        return self

    def __exit__(self, *exception):
        current.streams.pop()

    def synchronize(self):
        events["sync"] += 1


_NULL = Stream()
_NULL.ptr = 0


def get_current_stream():
    return current.streams[-1] if current.streams else _NULL
