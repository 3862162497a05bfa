"""Every rank gets the single-device answer."""

import itertools
import os
from contextlib import contextmanager
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import dsa_kernels
from dsa_kernels import BadValueError, distributed, reference
from helpers.sweeps import sweep

WIDTH = 9001
LENGTHS = [WIDTH, 8999, 4097, 2049, 2048, 300, 65, 1, 0, -3]


@contextmanager
def process_group(backend, folder, rank=0, ranks=1):
    with mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo"):
        store = dist.FileStore(str(folder / "store"), ranks)
        timeout = timedelta(seconds=120)
        dist.init_process_group(backend, store=store, rank=rank, world_size=ranks, timeout=timeout)
        try:
            yield
        finally:
            dist.destroy_process_group()


def all_scores():
    """The same on every rank."""
    seeded = torch.Generator().manual_seed(0)
    normal = torch.randn(len(LENGTHS), WIDTH, generator=seeded)
    special = torch.tensor([torch.nan, -torch.nan, torch.inf, -torch.inf, 0.0, -0.0, 0.0, -0.0])
    yield normal
    yield normal.bfloat16()
    yield normal.round().half()  # Thousands tie at the boundary, on every rank.
    yield torch.full_like(normal, -torch.inf)  # Real keys must still beat missing candidates.
    yield special[torch.randint(len(special), normal.shape, generator=seeded)]
    yield normal.sort().values  # The last slice holds all the winners.


def shares(rank, ranks):
    """This rank's global positions, and the arguments that describe them."""
    positions = torch.arange(WIDTH)
    even = [WIDTH * each // ranks for each in range(ranks + 1)]
    first_empty = [0, *(7 * each for each in range(ranks - 1)), WIDTH]
    for bounds in (even, first_empty):
        yield positions[bounds[rank] : bounds[rank + 1]], {"offset": bounds[rank]}
    for page_size in (1, 48, 64):
        yield positions[positions // page_size % ranks == rank], {"page_size": page_size}


def check_layouts(device, group=None):
    rank, ranks = dist.get_rank(group), dist.get_world_size(group)
    for scores, (k, lengths) in itertools.product(
        all_scores(), [(2048, torch.tensor(LENGTHS)), (37, None), (1, None)]
    ):
        expected = reference.topk(scores, k, lengths=lengths)
        lengths = None if lengths is None else lengths.to(device)
        for positions, layout in shares(rank, ranks):
            share = scores[:, positions].to(device)
            got = distributed.topk(share, k, lengths=lengths, group=group, **layout)
            assert got.dtype == torch.int32
            assert torch.equal(got.cpu(), expected), (layout, k, scores.dtype)


def check_each_row_split_its_own_way(device):
    """Packed prefill: each request is cut into equal slices, which lie at any column."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    scores = next(all_scores()).round()
    lengths = torch.tensor(LENGTHS).clamp(min=0)
    first, end = lengths * rank // ranks, lengths * (rank + 1) // ranks
    starts = torch.arange(len(scores), dtype=torch.int32) * 3 + rank
    packed = torch.full((len(scores), WIDTH + 40), torch.nan)
    for row, start in enumerate(starts.tolist()):
        packed[row, start : start + end[row] - first[row]] = scores[row, first[row] : end[row]]
    packed, first, end, starts = (each.to(device) for each in (packed, first, end, starts))
    got = distributed.topk(packed, 512, offset=first, lengths=end, starts=starts)
    assert torch.equal(got.cpu(), reference.topk(scores, 512, lengths=lengths))


def check_traffic_is_one_gather_of_k_candidates(device):
    for width in (10, 200_000):
        with mock.patch.object(distributed, "_all_gather", wraps=distributed._all_gather) as gather:
            distributed.topk(torch.randn(3, width, device=device), 64, page_size=64)
        assert [call.args[1].nbytes for call in gather.call_args_list] == [3 * 64 * 8]


def check_a_wrong_value_on_one_rank_leaves_no_other_waiting(device):
    scores, is_first = torch.zeros(2, 9, device=device), dist.get_rank() == 0
    for arguments, message in [
        ({"offset": [2**31 - 8, 0]}, "offset must .* is 2147483640 in row 0"),
        ({"offset": [0, -1]}, "offset must .* is -1 in row 1"),
        ({"offset": [0, 0], "starts": [10, 0]}, "starts must .* is 10 in row 0"),
        ({"offset": [0, 0], "starts": [0, -1], "lengths": [3, 3]}, "starts must .* is -1 in row 1"),
        ({"offset": [-(2**63), 0], "lengths": [3, 3]}, r"is -\d+ in row 0"),
    ]:
        vectors = {name: torch.tensor(each, device=device) for name, each in arguments.items()}
        if not is_first:
            assert distributed.topk(scores, 4, offset=9 * dist.get_rank()).shape == (2, 4)
            continue
        # A GPU's error may come from a later call, under the op's own name for the argument.
        with pytest.raises(BadValueError, match=message.replace("offset", "offsets?")):
            distributed.topk(scores, 4, **vectors)
            dsa_kernels.synchronize()


def check_a_length_past_the_interleaved_keys_is_reported(device):
    lengths = torch.tensor([9, 10], device=device) * dist.get_world_size()
    with pytest.raises(BadValueError, match=r"lengths must .* is 10 in row 1"):
        distributed.topk(torch.zeros(2, 9, device=device), 4, page_size=1, lengths=lengths)
        dsa_kernels.synchronize()


def check_padding_rows_may_hold_anything(device):
    lengths, offset = torch.tensor([[0, -(2**63)], [-1000, 5]], device=device)
    chosen = distributed.topk(torch.zeros(2, 9, device=device), 4, offset=offset, lengths=lengths)
    dsa_kernels.synchronize()
    assert chosen.eq(-1).all()


def check_everything(device):
    check_a_length_past_the_interleaved_keys_is_reported(device)
    check_padding_rows_may_hold_anything(device)
    check_a_wrong_value_on_one_rank_leaves_no_other_waiting(device)
    check_layouts(device)
    check_each_row_split_its_own_way(device)
    check_traffic_is_one_gather_of_k_candidates(device)
    assert distributed.topk(torch.empty(0, 9, device=device), 4, offset=0).shape == (0, 4)


def run_rank(rank, ranks, folder):
    torch.set_num_threads(1)
    with process_group("gloo", folder, rank, ranks):
        check_everything("cpu")
        if ranks == 4:
            three = dist.new_group([1, 2, 3])
            if rank == 0:
                with pytest.raises(ValueError, match="group must include the calling rank"):
                    distributed.topk(torch.zeros(1, 9), 2, offset=0, group=three)
            else:
                check_layouts("cpu", three)
            dist.barrier()


@pytest.mark.parametrize("ranks", sweep([2, 4], quick=[2]))
def test_gloo(ranks, tmp_path):
    torch.multiprocessing.spawn(run_rank, args=(ranks, tmp_path), nprocs=ranks)


@pytest.mark.gpu
def test_nccl_with_one_rank(tmp_path):
    with process_group("nccl", tmp_path):
        check_everything("cuda")
        scores, lengths = torch.randn(4, 5000, device="cuda"), torch.full((4,), 4000, device="cuda")
        torch.cuda.set_sync_debug_mode("error")
        try:
            distributed.topk(scores, 2048, page_size=64, lengths=lengths)
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either offset"),
        ({"offset": 0, "page_size": 64}, "either offset"),
        ({"offset": -1}, "offset must be from 0"),
        ({"offset": 2**31 - 9}, "offset must be from 0"),
        ({"offset": torch.zeros(2)}, "offset must have dtype int32"),
        ({"offset": 2.5}, "offset must be an integer"),
        ({"page_size": 64.0}, "page_size must be an integer"),
        ({"page_size": torch.tensor(1.5)}, "page_size must be an integer"),
        ({"offset": 0, "scores": torch.zeros(9).expand(2**40, 9)}, "at most 2097152 rows"),
        ({"page_size": 0}, "page_size must be at least 1"),
        ({"page_size": 2**31}, "must fit int32"),
        ({"offset": 0, "lengths": torch.tensor([9])}, "lengths must have size 2"),
        ({"offset": 0, "starts": torch.zeros(2, 1).int()}, "starts must be"),
        ({"offset": 0, "k": 2049}, "k must be from 1 to 2048"),
        ({"offset": 0, "scores": torch.zeros(9)}, "scores must be 2-D"),
    ],
)
def test_bad_arguments_are_named(arguments, message, tmp_path):
    with process_group("gloo", tmp_path), pytest.raises(ValueError, match=message):
        distributed.topk(**{"scores": torch.zeros(2, 9), "k": 4, **arguments})
