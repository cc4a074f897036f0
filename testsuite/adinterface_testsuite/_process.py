"""The runner's handle on one worker process."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from typing import Any, Literal

# Workers run side by side on tiny arrays, so more threads or a reserved GPU would only be in the way.
_DEFAULTS = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_LAST_WORDS = 8


class Lost(Exception):
    """The worker died or stopped answering, and is gone."""

    def __init__(self, status: Literal["crash", "timeout"], message: str) -> None:
        super().__init__(message)
        self.status = status


class Worker:
    """A running `_worker`."""

    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._log_start = 0
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "adinterface_testsuite._worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**_DEFAULTS, **os.environ},
            start_new_session=True,
        )
        self._lines: queue.Queue[bytes | None] = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                # Start-up hooks may print before the worker takes the pipe, and a crash may cut a line short.
                if line.startswith(b'{"') and line.endswith(b"\n"):
                    self._lines.put(line)
        self._lines.put(None)

    def send(self, message: dict[str, Any]) -> None:
        assert self._process.stdin is not None
        self._log_start = os.fstat(self._log.fileno()).st_size
        with contextlib.suppress(OSError):  # `receive` reports a dead worker.
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()

    def receive(self, timeout: float) -> dict[str, Any]:
        try:
            line = self._lines.get(timeout=timeout)
        except queue.Empty:
            self.kill()
            raise Lost("timeout", f"No answer came within {timeout:g} seconds.") from None
        if line is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            self.kill()
            raise Lost("crash", self._obituary())
        message: dict[str, Any] = json.loads(line)
        return message

    def _obituary(self) -> str:
        code = self._process.returncode
        cause = (
            f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with {code}"
        )
        self._log.seek(max(self._log_start, os.fstat(self._log.fileno()).st_size - 20_000))
        text = self._log.read().decode(errors="replace")
        _, fatal, stack = text.rpartition("Fatal Python error")
        lines = [line[:200] for line in (fatal + stack).splitlines() if line.strip()]
        return "\n".join([f"The process {cause}.", *(lines[:_LAST_WORDS] if fatal else lines[-_LAST_WORDS:])])

    def kill(self) -> None:
        """End the process, and any compiler that it started."""
        if self._process.returncode is None:
            with contextlib.suppress(OSError):
                if sys.platform == "win32":
                    tree = ["taskkill", "/F", "/T", "/PID", str(self._process.pid)]
                    subprocess.run(tree, stdin=subprocess.DEVNULL, capture_output=True, check=False)
                    self._process.kill()
                else:
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def close(self) -> None:
        self.kill()
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        self._log.close()
