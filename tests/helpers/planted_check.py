"""Samples and peers that go wrong, for the processes of `check` to import."""

import os
import time

from dsa_kernels._bench.case import Contender
from dsa_kernels._families.rotary import peers
from dsa_kernels._families.rotary.samples import RotarySample


class AbortingSample(RotarySample):
    def call(self, t):
        os.write(2, b"last words")
        os.abort()


class IdleSample(RotarySample):
    def call(self, t):
        pass


def _slow_ours(module, w):
    call = peers.ours(module, w)
    return lambda: (time.sleep(0.05), call())


class CaseWithBadPeers(peers.RotaryCase):
    """A module of its own gives a peer a process of its own."""

    contenders = {  # noqa: RUF012
        "ours": Contender("dsa_kernels", _slow_ours),
        "torch": peers.CONTENDERS["torch"],
        "idle": Contender("torch", lambda *_: lambda: None),
        "raising": Contender("torch", lambda *_: 1 / 0),
        "crashing": Contender("os", lambda *_: os._exit(9)),
        "compiling": Contender("time", lambda *_: time.sleep(600)),
        "missing": Contender("no_such_peer", None),
    }
