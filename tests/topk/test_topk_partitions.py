"""Top-k on the streams of green contexts, which own a few of the GPU's multiprocessors."""

import ctypes
import functools

import pytest
import torch

import dsa_kernels
from dsa_kernels import reference
from helpers.topk_checks import K, assert_same_rows

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.version.cuda, reason="NVIDIA only")]

SM_RESOURCE, IGNORE_COSCHEDULING, DEFAULT_STREAM, NON_BLOCKING = 1, 1, 1, 1
SHAPES = [(1, 2**17), (1, 2**21), (3, 2**17), (8, 2**17), (64, 2**16), (20, 300_000), (600, 2**17)]


@functools.cache
def green_stream(multiprocessors, flags):
    """Made with the driver's API, as SGLang's prefill-decode multiplexing makes them."""
    torch.zeros(1, device="cuda")
    driver = ctypes.CDLL("libcuda.so.1")
    whole, part = (ctypes.create_string_buffer(1024) for _ in range(2))  # Room for a CUdevResource.
    description, context, stream = (ctypes.c_void_p() for _ in range(3))
    device, groups, at = torch.cuda.current_device(), ctypes.c_uint(1), ctypes.byref
    assert not driver.cuDeviceGetDevResource(device, whole, SM_RESOURCE)
    assert not driver.cuDevSmResourceSplitByCount(
        part, at(groups), whole, None, flags, multiprocessors
    )
    assert not driver.cuDevResourceGenerateDesc(at(description), part, 1)
    assert not driver.cuGreenCtxCreate(at(context), description, device, DEFAULT_STREAM)
    assert not driver.cuGreenCtxStreamCreate(at(stream), context, NON_BLOCKING, 0)
    return torch.cuda.ExternalStream(stream.value)


@pytest.mark.parametrize("multiprocessors", [4, 8, 12, 16, 32, 64])
@pytest.mark.parametrize("flags", [0, IGNORE_COSCHEDULING])
def test_a_partition_selects_what_the_whole_gpu_does(multiprocessors, flags):
    stream = green_stream(multiprocessors, flags)
    for rows, width in SHAPES:
        scores = torch.randn(rows, width, device="cuda")
        expected = dsa_kernels.topk(scores, K)
        assert_same_rows(expected[:1], reference.topk(scores[:1], K))
        eager, replayed = torch.zeros(2, rows, K, dtype=torch.int32, device="cuda")
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            dsa_kernels.topk(scores, K, out=replayed)
        with torch.cuda.stream(stream):
            dsa_kernels.topk(scores, K, out=eager)
            graph.replay()
        stream.synchronize()
        assert_same_rows(eager, expected)
        assert_same_rows(replayed, expected)
