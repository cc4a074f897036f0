"""Running scenarios in worker processes, side by side, and going on after one is lost."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self, TypeVar

import adinterface as ad
from adinterface_testsuite._loading import with_command
from adinterface_testsuite._process import Lost, Worker
from adinterface_testsuite._results import Result, Status
from adinterface_testsuite._scenario import Scenario

_T = TypeVar("_T")

# Importing a framework can take longer than any one check should.
_STARTUP_SECONDS = 180.0


class Job(NamedTuple):
    backend: str
    scenario: Scenario
    dtype: str


class Runner:
    """Long-lived workers, each with one backend loaded, of which `count` work at once.

    Entering it raises `BackendUnavailableError` unless every backend can run on the device.
    """

    def __init__(
        self, backends: Sequence[str], device: str | None, source: str | None, timeout: float, count: int
    ) -> None:
        self._device, self._source, self._timeout = device, source, timeout
        self._idle: dict[str, list[Worker]] = {backend: [] for backend in backends}
        self._devices: dict[str, str] = {}
        self._workers: set[Worker] = set()
        self._lock = threading.Lock()
        self._is_closed = False
        self._threads = ThreadPoolExecutor(count)

    def __enter__(self) -> Self:
        try:
            problems = [text for text in self._threads.map(self._probe, self._idle) if text]
            if problems:
                raise ad.BackendUnavailableError("\n".join(problems))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_closed = True
            workers = list(self._workers)
        for worker in workers:
            worker.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in workers:
            worker.close()

    def _probe(self, backend: str) -> str | None:
        try:
            self._idle[backend].append(self._start(backend))
        except Lost as error:
            return f"The backend {backend} is unavailable. {error}"
        return None

    def _start(self, backend: str) -> Worker:
        with self._lock:
            if self._is_closed:
                raise Lost("crash", "The run was stopped.")
            self._workers.add(worker := Worker())
        worker.send({"path": sys.path, "backend": backend, "device": self._device, "scenarios": self._source})
        answer = worker.receive(max(self._timeout, _STARTUP_SECONDS))
        if "unavailable" in answer:
            raise Lost("crash", answer["unavailable"])
        self._devices[backend] = answer["device"]
        return worker

    def _retire(self, worker: Worker) -> None:
        with self._lock:
            self._workers.discard(worker)
        worker.close()

    def _exchange(self, job: Job, **request: Any) -> Iterator[dict[str, Any]]:
        """A worker's answers to a job. Raises `Lost` if they stop."""
        with self._lock:
            idle = self._idle[job.backend]
            found = idle.pop() if idle else None
            # Jobs come backend by backend, so those before this one need their workers no more.
            earlier = list(self._idle)[: list(self._idle).index(job.backend)]
            spent = [
                self._idle[backend].pop() for backend in earlier for _ in range(len(self._idle[backend]))
            ]
        for worker in spent:
            self._retire(worker)
        worker = found or self._start(job.backend)
        worker.send({"scenario": job.scenario.id, "dtype": job.dtype, **request})
        try:
            while "done" not in (answer := worker.receive(self._timeout)):
                yield answer
        except Lost:
            self._retire(worker)
            raise
        with self._lock:
            idle.append(worker)

    def _fields(self, job: Job) -> dict[str, Any]:
        names = {"backend": job.backend, "scenario": job.scenario.name, "family": job.scenario.family}
        return {**names, "device": self._devices[job.backend], "dtype": job.dtype}

    def check(self, job: Job, operators: Sequence[str]) -> list[Result]:
        results: list[Result] = []
        plan = operators[:1]
        try:
            for answer in self._exchange(job, kind="check", operators=operators):
                plan = answer.get("plan", plan)
                results += [Result(**answer["result"])] if "result" in answer else []
        except Lost as error:
            status: Status = error.status
            message = str(error)
            for name in plan[len(results) :]:
                results.append(Result(**self._fields(job), operator=name, status=status, message=message))
                status, message = "skip", f"It was not run, after the {error.status} of this scenario."
        return [with_command(result, self._source) for result in results]

    def bench(self, job: Job) -> dict[str, Any]:
        try:
            (answer,) = self._exchange(job, kind="bench")
        except Lost as error:
            answer = {"timing": {"status": error.status, "message": str(error)}}
        return {**self._fields(job), "operator": "gradient", **answer["timing"]}

    def map(self, work: Callable[[Job], _T], jobs: Sequence[Job]) -> Iterator[_T]:
        """The outcomes of the jobs, in their order."""
        return self._threads.map(work, jobs)
