"""Loading compiled code, from a private file, so that nothing done to the cache later can reach it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import tempfile
import time
import uuid
import weakref
from collections.abc import Callable
from pathlib import Path

from adinterface_native._compat import IS_WINDOWS, unloader
from adinterface_native.cpu import cache

SUFFIX = ".dll" if IS_WINDOWS else ".so"
_PREFIX = "adinterface-loaded-"
# A younger file may be one that another process is about to load.
_ABANDONED_SECONDS = 600


@functools.cache
def _remove_abandoned(folder: Path) -> None:
    """Remove the files of libraries that were still loaded when their processes ended."""
    for path in folder.glob(f"{_PREFIX}*{SUFFIX}"):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                path.unlink()


def _unload(close: Callable[[], None], path: Path) -> None:
    close()
    cache.remove(path)


def _load_in(folder: Path | None, code: bytes) -> ctypes.CDLL:
    # The loader takes two libraries of one name for the same, even if the first one's file is gone.
    descriptor, name = tempfile.mkstemp(SUFFIX, f"{_PREFIX}{uuid.uuid4().hex}", folder)
    try:
        with os.fdopen(descriptor, "wb") as file:  # Windows cannot load a file that is open.
            file.write(code)
        library = ctypes.CDLL(name)
    finally:
        cache.remove(path := Path(name))
    weakref.finalize(library, _unload, unloader(library), path).atexit = False
    if IS_WINDOWS:
        _remove_abandoned(path.parent)
    return library


def load(code: bytes) -> ctypes.CDLL:
    """A shared library from its bytes. It is unloaded when nothing refers to it any more."""
    try:
        return _load_in(None, code)
    except OSError:  # The temporary folder may forbid running code.
        return _load_in(cache.folder(), code)
