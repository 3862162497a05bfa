"""Routes vLLM's top-k ops to our kernels. vLLM loads this through `vllm.general_plugins`."""

import functools
import importlib
import inspect
import logging

import torch

from dsa_kernels import _families, _runtime
from dsa_kernels._runtime import switches
from dsa_kernels.integrations import counts
from dsa_kernels.integrations.counts import logger
from dsa_kernels.integrations.hook import Function, override_op
from dsa_kernels.integrations.vllm.topk import OPS


def _override(name: str, read: Function) -> str:
    """Returns a line for the log."""
    qualified = f"_C::{name}"
    if not hasattr(torch.ops._C, name):
        return f"left {qualified}: not found"
    theirs = [argument.name for argument in getattr(torch.ops._C, name).default._schema.arguments]
    if theirs != list(inspect.signature(read).parameters):
        return f"left {qualified}: its arguments differ"
    override_op(
        qualified,
        lambda *args: read(*args).run(),
        stand_in=lambda *args: read(*args).run_reference(),
    )
    return f"replaced {qualified}"


def _route() -> None:
    if setting := _families.switched_off().get("topk"):
        logger.warning("dsa_kernels: %s, so vLLM keeps its own kernels", setting)
        return
    _runtime.library.require_recent_driver()
    counts.log_changes(switches.log_seconds())
    # The kernel that is registered last wins, so vLLM's library must load first.
    importlib.import_module("vllm.platforms").current_platform.import_kernels()
    lines = [_override(name, read) for name, read in OPS.items()]
    # vLLM may not have configured logging yet, and anything lower would be dropped.
    logger.warning("dsa_kernels: in vLLM,\n  %s", "\n  ".join(lines))


@functools.cache
def register() -> None:
    """vLLM calls this in every process, and stops if it raises.

    It must not start CUDA, since the process may fork a worker afterwards.
    """
    logger.parent = logging.getLogger("vllm")  # vLLM gives no other logger a handler.
    try:
        _route()
    except ValueError as error:  # A wrong setting, or too old a driver.
        logger.warning("%s\n  vLLM keeps its own kernels.", error)
    except Exception:
        logger.exception("dsa_kernels: the plugin failed, so vLLM may keep its own kernels")
