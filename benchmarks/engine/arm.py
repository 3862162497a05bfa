"""An arm is one engine. It has a process of its own, because a server loads its plugins once."""

import importlib
import json
import multiprocessing
import os
import signal
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import suppress
from typing import Any

from benchmarks.engine import probe
from benchmarks.engine.cases import TURNS, Client
from benchmarks.engine.setups import Start

_client: Client  # In the arm's process.


def _lead_a_group() -> int:
    """So that one signal ends the engine's processes, also if it has failed to start."""
    os.setpgrp()
    return os.getpid()


def _start(start: Start) -> Any:
    global _client
    with (start.folder / "log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    os.environ[probe.FOLDER] = str(start.folder)
    os.environ["DSA_KERNELS"] = "on" if start.variant.has_plugin else "off"
    if start.variant.is_audited:
        (start.folder / probe.AUDITS).touch()
    if start.is_random:
        (start.folder / "config.json").write_text(json.dumps(start.setup.config))
    engine = importlib.import_module(f"{__package__}.{start.server}_side").Engine(start)
    _client = Client(engine, start.context, start.folder)
    return _client.warm_up()


def _run(case: str, *turn: int) -> Any:
    result = getattr(_client, case)(*turn)
    return dict(result) if case in TURNS else result


class ArmError(Exception):
    pass


class Arm:
    """It starts in the background."""

    def __init__(self, start: Start) -> None:
        self.variant, self.folder = start.variant, start.folder
        self.folder.mkdir(parents=True, exist_ok=True)
        self.process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.group = self.process.submit(_lead_a_group)
        self.started = self.process.submit(_start, start)

    def _result(self, future: Future[Any]) -> Any:
        try:
            return future.result()
        except Exception as error:
            raise ArmError(f"{error!r}. The engine's log is {self.folder / 'log'}") from error

    def wait_until_ready(self) -> list[str]:
        """Returns a remark for each part of the work that the plugin leaves to the server."""
        calls = self._result(self.started)
        taken = [name for name, counts in calls.items() if counts["taken"]]
        if bool(taken) != self.variant.has_plugin:
            raise ArmError(f"the plugin took the calls of {taken}. See {self.folder / 'log'}")
        reasons = (reason for counts in calls.values() for reason in counts["handed_back"])
        remarks = [f"calls were handed back: {reason}" for reason in reasons]
        if self.variant.has_plugin and not any("indexer" in name for name in taken):
            remarks.append("the server kept its own scoring")
        return remarks

    def run(self, case: str, *turn: int) -> Any:
        return self._result(self.process.submit(_run, case, *turn))

    def close(self) -> None:
        with suppress(ProcessLookupError):  # An engine that fails may kill its own process.
            os.killpg(self.group.result(), signal.SIGKILL)
        self.process.shutdown()
