"""The process in which one backend runs, so that a crash or a hang costs one scenario.

It reads JSON lines: the settings, then jobs. Its answers to a job end with the line `{"done": true}`.
"""

from __future__ import annotations

import dataclasses
import faulthandler
import json
import os
import queue
import sys
import threading
from collections.abc import Iterator
from typing import Any, TextIO

from adinterface_testsuite._bench import measure
from adinterface_testsuite._loading import load_backend, load_scenarios
from adinterface_testsuite._packs import trial_of
from adinterface_testsuite._placement import Subject


def _take_streams() -> tuple[TextIO, TextIO]:
    """Keep the pipes for the protocol. What a backend prints, even from C, goes to standard error."""
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def _listen(requests: TextIO, jobs: queue.Queue[Any]) -> None:
    for line in requests:
        jobs.put(json.loads(line))
    os._exit(0)  # The runner has gone, and the main thread may be stuck.


def _answers(jobs: queue.Queue[Any]) -> Iterator[dict[str, Any]]:
    settings = jobs.get()
    sys.path[:] = settings["path"]
    try:
        subject = Subject.of(load_backend(settings["backend"]), settings["device"])
        scenarios = {scenario.id: scenario for scenario in load_scenarios(settings["scenarios"])}
    except Exception as error:
        yield {"unavailable": str(error)}
        return
    yield {"device": subject.device}
    while True:
        job = jobs.get()
        trial = trial_of(subject, settings["backend"], scenarios[job["scenario"]], job["dtype"])
        if job["kind"] == "bench":
            yield {"timing": measure(trial)}
        else:
            yield {"plan": (plan := trial.plan(job["operators"]))}
            yield from ({"result": dataclasses.asdict(trial.run(name))} for name in plan)
        yield {"done": True}


def main() -> None:
    requests, replies = _take_streams()
    faulthandler.enable(all_threads=False)
    jobs: queue.Queue[Any] = queue.Queue()
    threading.Thread(target=_listen, args=(requests, jobs), daemon=True).start()
    for answer in _answers(jobs):
        print(json.dumps(answer), file=replies)


if __name__ == "__main__":
    main()
