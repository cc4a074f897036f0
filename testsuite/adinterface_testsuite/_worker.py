"""The process in which one backend runs, so that a crash or a hang costs one scenario.

It reads JSON lines: the settings, then jobs. It answers a job with the operators that suit it, and then with
the outcome of each.
"""

from __future__ import annotations

import faulthandler
import json
import os
import queue
import sys
import threading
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


def main() -> None:
    requests, replies = _take_streams()
    faulthandler.enable(all_threads=False)
    jobs: queue.Queue[Any] = queue.Queue()
    threading.Thread(target=_listen, args=(requests, jobs), daemon=True).start()

    def answer(**fields: Any) -> None:
        print(json.dumps(fields), file=replies)

    settings = jobs.get()
    sys.path[:] = settings["path"]
    try:
        subject = Subject.of(load_backend(settings["backend"]), settings["device"])
        scenarios = {scenario.id: scenario for scenario in load_scenarios(settings["scenarios"])}
    except Exception as error:
        answer(unavailable=str(error))
        return
    answer(device=subject.device)
    while job := jobs.get():
        trial = trial_of(subject, scenarios[job["scenario"]], job["dtype"])
        plan = settings["operators"] if settings["is_timed"] else trial.plan(settings["operators"])
        answer(plan=plan)
        for name in plan:
            answer(**(measure(trial) if settings["is_timed"] else trial.run(name)))


if __name__ == "__main__":
    main()
