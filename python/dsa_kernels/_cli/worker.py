"""A process that makes calls for `check`, so that a crash or a hang ends that call alone."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import ParamSpec, TypeVar

from dsa_kernels._runtime.self_check import explain

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_SECONDS_TO_TIDY_UP = 3


class Lost(Exception):
    """The call raised, crashed or ran out of time. Its process is gone."""


class TimedOut(Lost):
    pass


class Worker:
    """It starts with its first call, and again after one that was lost."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._is_closed = False

    def _start(self) -> None:
        self._connection, theirs = Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # So that a peer's compilers can be stopped with it.
            )

    def call(
        self,
        seconds: float,
        function: Callable[_Arguments, _Result],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        if self._is_closed:
            raise Lost("interrupted")
        if self._process is None:
            self._start()
        result: _Result
        try:
            self._connection.send((function, args, kwargs))
            if not self._connection.poll(seconds):
                self._stop()
                raise TimedOut(f"no answer in {seconds:.0f} s")
            result, error = self._connection.recv()
        except (EOFError, OSError):
            raise Lost(f"the process crashed: {self._stop()}") from None
        if error:
            self._stop()  # The error may have spoilt its GPU context.
            raise Lost(error)
        return result

    def close(self) -> None:
        """Another thread may be in a call, which is then lost, as every later one is."""
        self._is_closed = True
        self._stop()

    def _stop(self) -> str:
        """Ends the process and all that it started. Returns its status and its last words."""
        process, self._process = self._process, None
        if process is None:
            return ""
        # An interrupt comes first, which lets a peer's build remove its lock file.
        for ending, seconds in ((signal.SIGINT, _SECONDS_TO_TIDY_UP), (signal.SIGKILL, None)):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, ending)
                process.wait(seconds)
        with self._connection, self._output:
            self._output.seek(0)
            words = self._output.read().decode(errors="replace").split()
        return " ".join([f"status {process.wait()}", *words[-40:]])


def _serve(connection: Connection) -> None:
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            function, args, kwargs = connection.recv()
            try:
                connection.send((function(*args, **kwargs), ""))
            except Exception as error:
                connection.send((None, explain(error)))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
