"""Runs the plugin loader of the vLLM release on the path.

Its library needs a GPU. The ops defined here have that library's schemas, and kernels that fill
their output with MARK, so that a test can tell whose kernel ran.
"""

import functools
import os
from pathlib import Path
from unittest import mock

import torch
from vllm import plugins
from vllm.platforms import current_platform

from dsa_kernels.integrations.worker import WORKER

MARK = -7
SCHEMAS = Path(os.environ["DSA_TEST_VLLM"], "schemas.txt").read_text().splitlines()

_library = torch.library.Library("_C", "FRAGMENT")


def _mark(output_index, *arguments):
    arguments[output_index].fill_(MARK)


def load(schemas=SCHEMAS, has_kernels=True):
    """The ops appear only when something asks for vLLM's library, as the real ones do."""

    @functools.cache
    def import_kernels():
        for schema in schemas:
            name = _library.define(schema)
            arguments = getattr(torch.ops._C, name).default._schema.arguments
            output_index = next(i for i, each in enumerate(arguments) if each.is_write)
            if has_kernels:
                _library.impl(name, functools.partial(_mark, output_index), "CPU")

    current_platform.import_kernels = import_kernels
    plugins.load_general_plugins()
    import_kernels()


@functools.cache
def load_with_untried_routes():
    """For the tests that share a process. Those that it starts do not inherit the switch."""
    with mock.patch.dict(os.environ, DSA_KERNELS_UNTRIED="on"):
        load()
        WORKER.check()
