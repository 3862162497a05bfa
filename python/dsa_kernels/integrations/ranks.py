"""How a server's ranks agree on the routes that they leave to it."""

import json
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch.distributed as dist

# The ranks have just made their process groups together, so only one without the plugin is late.
PATIENCE = timedelta(seconds=60)

_PREFIX = "dsa_kernels/self_check"
_DECISION = f"{_PREFIX}/decision"


def are_several() -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def _decide(store: Any, routes: list[str]) -> dict[str, str]:
    keys = [f"{_PREFIX}/{rank}" for rank in range(dist.get_world_size())]
    with suppress(RuntimeError):  # The time ran out.
        store.wait(keys, PATIENCE)
    left: dict[str, str] = {}
    for rank, key in enumerate(keys):
        silence = f"no self-check was reported within {PATIENCE.seconds} s. Is the plugin on there?"
        theirs = (
            json.loads(store.get(key)) if store.check([key]) else dict.fromkeys(routes, silence)
        )
        left = {route: f"on rank {rank}, {reason}" for route, reason in theirs.items()} | left
    return left


def left_on_any(left_here: dict[str, str], routes: list[str]) -> dict[str, str]:
    """Each route that some rank leaves, with the reason.

    This goes through the process group's store. A collective would hang, or meet one of the
    server's own, if a rank did not have the plugin. The first decision to be stored holds for all,
    so ranks agree even if one arrives just as another stops waiting.
    """
    if not are_several():
        return left_here
    world: Any = dist.group.WORLD
    try:
        store = world.get_group_store()
        store.set(f"{_PREFIX}/{dist.get_rank()}", json.dumps(left_here))
        if not store.check([_DECISION]):
            store.compare_set(_DECISION, "", json.dumps(_decide(store, routes)))
        decision: dict[str, str] = json.loads(store.get(_DECISION))
    except Exception as error:  # A backend of the server's own may have no such store.
        decision = dict.fromkeys(routes, f"the ranks could not agree: {error!r}")
    # A rank that joins a running server cannot change the decision, but must not use what failed.
    return left_here | decision
