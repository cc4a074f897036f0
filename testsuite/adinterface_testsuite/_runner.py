"""Running scenarios in worker processes, side by side, and going on after one is lost."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import adinterface as ad
from adinterface_testsuite._results import Job

# Workers run side by side on tiny arrays, so more threads or a reserved GPU would only be in the way.
_DEFAULTS = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_LAST_WORDS = 8
# Importing a framework can take longer than any one check should.
_STARTUP_SECONDS = 180.0


class _Lost(Exception):
    """The worker died or stopped answering, and is gone."""

    def __init__(self, status: Literal["crash", "timeout"], message: str) -> None:
        super().__init__(message)
        self.status = status


class _Worker:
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
            self.close()
            raise _Lost("timeout", f"No answer came within {timeout:g} seconds.") from None
        if line is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            self.kill()
            with contextlib.closing(self):
                raise _Lost("crash", self._obituary())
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


class Runner:
    """Long-lived workers, each with one backend loaded. `settings` are what `_worker` reads first."""

    def __init__(self, settings: dict[str, Any], timeout: float) -> None:
        self._settings, self._timeout = settings, timeout
        self._idle: dict[str, list[_Worker]] = {}
        self._devices: dict[str, str] = {}
        self._workers: list[_Worker] = []
        self._lock = threading.Lock()
        self._is_stopped = False

    @contextlib.contextmanager
    def running(self, backends: Sequence[str], jobs: Sequence[Job], count: int) -> Iterator[Iterator[Any]]:
        """Gives the entries of the report for each job, in order, with `count` workers at work at once.

        Raises `BackendUnavailableError` unless every backend can run on the device.
        """
        self._idle, threads = {backend: [] for backend in backends}, ThreadPoolExecutor(count)
        try:
            if problems := [text for text in threads.map(self._probe, self._idle) if text]:
                raise ad.BackendUnavailableError("\n".join(problems))
            yield threads.map(self._run, jobs)
        finally:
            with self._lock:
                self._is_stopped = True
            for worker in self._workers:
                worker.kill()
            threads.shutdown(cancel_futures=True)
            for worker in self._workers:
                worker.close()

    def _probe(self, backend: str) -> str | None:
        try:
            self._idle[backend].append(self._start(backend))
        except _Lost as error:
            return f"The backend {backend} is unavailable. {error}"
        return None

    def _start(self, backend: str) -> _Worker:
        with self._lock:
            if self._is_stopped:
                raise _Lost("crash", "The run was stopped.")
            self._workers.append(worker := _Worker())
        worker.send({"path": sys.path, "backend": backend, **self._settings})
        answer = worker.receive(max(self._timeout, _STARTUP_SECONDS))
        if "unavailable" in answer:
            raise _Lost("crash", answer["unavailable"])
        self._devices[backend] = answer["device"]
        return worker

    def _take(self, backend: str) -> _Worker:
        with self._lock:
            # Jobs come backend by backend, so those before this one need their workers no more.
            for earlier in itertools.takewhile(lambda name: name != backend, self._idle):
                while self._idle[earlier]:
                    self._idle[earlier].pop().close()
            if self._idle[backend]:
                return self._idle[backend].pop()
        return self._start(backend)

    def _run(self, job: Job) -> list[dict[str, Any]]:
        plan, outcomes = self._settings["operators"][:1], []
        try:
            worker = self._take(job.backend)
            worker.send({"scenario": job.scenario.id, "dtype": job.dtype})
            plan = worker.receive(self._timeout)["plan"]
            for _ in plan:
                outcomes.append(worker.receive(self._timeout))
            self._idle[job.backend].append(worker)
        except _Lost as error:
            outcomes.append({"status": error.status, "message": str(error)})
            reason = f"It was not run, after the {error.status} of this scenario."
            outcomes += [{"status": "skip", "message": reason}] * (len(plan) - len(outcomes))
        device = self._devices[job.backend]
        return [job.entry(device, name, outcome) for name, outcome in zip(plan, outcomes, strict=True)]
