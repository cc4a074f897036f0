"""Compiled code on disk. An entry ends with its own checksum, and any failure only costs a compilation."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

LIMIT_BYTES = 128 * 2**20
_CHECKSUM_BYTES = 32
_HOMES = {"darwin": ("XDG_CACHE_HOME", "Library/Caches"), "win32": ("LOCALAPPDATA", "AppData/Local")}


def folder() -> Path | None:
    """The user's own cache folder, or `None` if there is none that only they can write to."""
    try:
        if chosen := os.environ.get("ADINTERFACE_CACHE_DIR"):
            path = Path(chosen)
        else:
            variable, usual = _HOMES.get(sys.platform, ("XDG_CACHE_HOME", ".cache"))
            path = Path(os.environ.get(variable) or Path.home() / usual, "adinterface")
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
    except (OSError, RuntimeError):
        return None
    # Whoever can write here can run code in this process.
    is_private = not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o002)
    return path if is_private else None


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    """The code stored under a key, unless it is missing or damaged."""
    if (home := folder()) is None:
        return None
    entry = home / f"{key}.kernels"
    try:
        stored = entry.read_bytes()
    except OSError:
        return None
    code = stored[:-_CHECKSUM_BYTES]
    if stored[-_CHECKSUM_BYTES:] != _checksum(key, code):
        return None
    with contextlib.suppress(OSError):
        os.utime(entry)
    return code


def write(key: str, code: bytes) -> None:
    """Store code in one step, and drop the entries used longest ago if the folder is over its limit."""
    if (home := folder()) is None:
        return
    with contextlib.suppress(OSError):
        descriptor, partial = tempfile.mkstemp(suffix=".kernels", dir=home)
        try:
            with open(descriptor, "wb") as file:
                file.write(code + _checksum(key, code))
            os.replace(partial, home / f"{key}.kernels")  # Windows refuses while another process reads it.
        finally:
            Path(partial).unlink(missing_ok=True)
        _trim(home)


def _lock(descriptor: int) -> None:
    """Wait for the lock of a file. The system frees it if its holder dies, and a fork does not inherit it."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_LOCK, 1)  # It gives up after ten seconds.
    else:
        os.lockf(descriptor, os.F_LOCK, 0)


@contextlib.contextmanager
def turn_for(key: str) -> Iterator[None]:
    """Wait while another process compiles this entry, so that a pool's workers do it only once."""
    with contextlib.ExitStack() as stack:
        if (home := folder()) is not None:
            path = home / f"{key}.lock"
            stack.callback(_remove, path)
            with contextlib.suppress(OSError):
                _lock(stack.enter_context(path.open("wb")).fileno())
        yield


def _remove(path: str | Path) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def _trim(home: Path) -> None:
    entries = []
    for entry in os.scandir(home):
        if entry.name.endswith(".kernels"):
            with contextlib.suppress(OSError):  # Another process may be trimming too.
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > LIMIT_BYTES:
            _remove(path)
