"""Tests that are written for every backend, with the interpreter as one more."""

import importlib
import inspect

import pytest

from helpers.backends import Backend

# The others take too long here, or need a real GPU's streams.
MODULES = [
    "api.test_faults",
    "indexer.test_indexer_faults",
    "quantize.test_quantize",
    "topk.test_topk_faults",
]
FIXTURES = {"backend", "topk_backend", "device"}


@pytest.fixture
def backend(gpu):
    with gpu.active():
        yield Backend(gpu.name)


@pytest.fixture
def topk_backend(backend):
    return backend


@pytest.fixture
def device(backend):
    return backend.device


def with_a_backend(module):
    for name, test in vars(importlib.import_module(module)).items():
        if name.startswith("test_") and FIXTURES & inspect.signature(test).parameters.keys():
            yield name.replace("test", module.split(".")[1], 1), test


for module in MODULES:
    globals().update(with_a_backend(module))
