"""The sm90 kernel's schedule and addressing, which are plain C++ and so need no GPU."""

import ctypes
import itertools
import random
import subprocess
from collections import Counter, defaultdict, namedtuple
from pathlib import Path

import pytest
import torch

from helpers import ROOT
from helpers.indexer_batches import PAGE_BYTES, for_each_head_count

K, BLOCKS, STEP_KEYS = 1024, 132, 128
Segment = namedtuple("Segment", "block request first_row rows first_key end_key cost")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    library = tmp_path_factory.mktemp("plain") / "plain.so"
    source = Path(__file__).with_name("plain_code.cc")
    options = ["-std=c++20", "-shared", "-fPIC", f"-I{ROOT}/csrc", "-o", library]
    subprocess.run(["g++", *options, source], check=True)
    return ctypes.CDLL(str(library))


def integers(values):
    return (ctypes.c_int32 * len(values))(*values)


def schedule(plain, heads, requests, blocks=BLOCKS, longest_unscored=0):
    """Each request is a list of its rows' lengths."""
    lengths = [*itertools.chain(*requests)]
    bounds = [0, *itertools.accumulate(map(len, requests))]
    out = integers([0] * 7 * (len(lengths) + 2 * blocks))
    inputs = len(lengths), integers(lengths), len(requests), integers(bounds)
    count = plain.schedule(heads, *inputs, longest_unscored, blocks, out)
    return [Segment(*out[7 * index : 7 * index + 7]) for index in range(count)]


def causal(rows, length):
    return [*range(length - rows + 1, length + 1)]


def longest_share(segments):
    costs = Counter()
    for segment in segments:
        costs[segment.block] += segment.cost
    return max(costs.values())


@for_each_head_count
def test_every_key_of_every_row_is_scored_once(plain, heads):
    choices = random.Random(heads)
    for _ in range(60):
        longest = choices.choice([200, 5000, 2**17, 2**22])
        rows = choices.choices([0, 1, 1, 4, 6, 17, 90], k=choices.randint(1, 10))
        requests = [[choices.randint(0, longest) for _ in range(count)] for count in rows]
        unscored = choices.choice([0, 100, 2048])
        owners = [(index, length) for index, lengths in enumerate(requests) for length in lengths]
        spans = defaultdict(list)
        for s in schedule(plain, heads, requests, choices.choice([1, 7, 78, BLOCKS]), unscored):
            for row in range(s.first_row, s.first_row + s.rows):
                assert s.request == owners[row][0]
                spans[row].append((s.first_key, s.end_key))
        for row, (request, length) in enumerate(owners):
            edges = [0, *itertools.chain(*sorted(spans[row]))]
            assert edges[:-1:2] == edges[1::2]
            assert length <= max(edges[-1], unscored) and edges[-1] < max(requests[request]) + 64


@for_each_head_count
@pytest.mark.parametrize(
    "requests",
    [
        [[2 * K]] * 31 + [[128 * K]] + [[2 * K]] * 32,
        [[32 * K]] * 63 + [causal(2049, 32 * K)],
        [causal(16, 128 * K)],
        [causal(4096, 4096)],
    ],
    ids=["a long decode", "a prefill among decodes", "a short extend", "a causal prefill"],
)
def test_uneven_batches_are_shared_evenly(plain, heads, requests):
    segments = schedule(plain, heads, requests)
    assert longest_share(segments) <= 1.1 * sum(s.cost for s in segments) / BLOCKS


def test_a_chunk_looks_only_at_its_own_requests(plain):
    """Or a call's time would grow with the square of their number."""
    requests, rows_each, chunk_rows = 20_000, 3, 100
    bounds, looked_at = integers(range(0, rows_each * requests + 1, rows_each)), integers([0, 0])
    for first in range(0, rows_each * requests, chunk_rows):
        plain.requests_of_chunk(first, chunk_rows, requests, bounds, looked_at)
        assert [*looked_at] == [first // rows_each, (first + chunk_rows - 1) // rows_each + 1]


def test_rows_with_no_choice_are_not_scored(plain):
    segments = schedule(plain, 64, [[2048], [2049], causal(8, 2048)], longest_unscored=2048)
    assert {segment.request for segment in segments} == {1}


@pytest.mark.parametrize("rows", [200, 248, 1000])
def test_the_blocks_of_a_long_prefill_read_a_page_at_about_the_same_time(plain, rows):
    """L2 holds some thousands of steps, so a reader within 20 of another finds the page there."""
    clocks, readings = Counter(), defaultdict(list)
    for segment in schedule(plain, 64, [causal(rows, 512 * K)]):
        first, end = segment.first_key // STEP_KEYS, segment.end_key // STEP_KEYS
        for step in range(100, 4000, 97):
            if first <= step < end:
                readings[step].append(clocks[segment.block] + step - first)
        clocks[segment.block] += end - first
    assert len(readings) == 41
    for times in map(sorted, readings.values()):
        assert len(times) == rows // 8
        assert sum(later - time > 20 for time, later in itertools.pairwise(times)) <= 2


def even_tiles(plain, heads, counts, first_row=0, rows=None):
    bounds, out = integers([0, *itertools.accumulate(counts)]), integers([0] * 3 * sum(counts))
    count = plain.even_tiles(heads, first_row, rows or sum(counts), len(counts), bounds, out)
    return [out[3 * index : 3 * index + 3] for index in range(count)]


@for_each_head_count
def test_even_tiles_hold_every_row_once(plain, heads):
    for requests, rows in itertools.product((1, 2, 7, 64), (1, 4, 6, 8, 16, 19, 64, 257)):
        tiles = even_tiles(plain, heads, [rows] * requests)
        held = [(request, first + i) for request, first, count in tiles for i in range(count)]
        assert held == [(row // rows, row) for row in range(requests * rows)]
        assert max(count for _, _, count in tiles) * heads <= 512


@pytest.mark.parametrize(
    "batch", [([3, 4],), ([3, 5],), ([4, 4, 5, 3],), ([8, 0],), ([4, 4], 0, 4), ([4, 4], 4, 4)]
)
def test_uneven_rows_are_not_taken_for_even_tiles(plain, batch):
    assert not even_tiles(plain, 64, *batch)


def test_the_prefetched_pages_are_scored_ones_and_come_a_column_at_a_time(plain):
    """The table has three pages for each request, and a row of at most 100 keys is not scored."""

    def prefetched(lengths, bounds=None, first_row=0):
        requests = len(bounds) - 1 if bounds else len(lengths)
        rows = first_row, len(lengths) - first_row, integers(lengths)
        table = requests, bounds and integers(bounds), integers(range(3 * requests)), 3
        pages = (plain.page_to_prefetch(*rows, *table, index) for index in range(40))
        return [page for page in pages if page != -1]

    assert prefetched([129, 100, 128, 10**9]) == [0, 6, 9, 1, 7, 10, 2, 11]
    assert prefetched([129, 100, 128, 10**9], first_row=2) == [6, 9, 7, 10, 11]
    assert prefetched([128, 129, 100, 101], [0, 2, 4]) == [0, 3, 1, 4, 2]
    assert prefetched([129] * 3, [0, 2, 3]) == prefetched([129], [0]) == []


def test_a_tiny_batch_leaves_the_last_blocks_idle(plain):
    assert max(segment.block for segment in schedule(plain, 64, [causal(4, 8 * K)])) == 64


def copied_lines(plain, heads, items, page_stride, box_rows, item):
    """The offset of each line that the copy engine moves for a box. None stands for zeros."""
    out = integers([0] * 11)
    plain.tensor_box(heads, items, page_stride, box_rows, out)
    sizes, strides, box = out[:4], out[4:7], out[7:]
    assert sizes[0] == box[0] == 128 and max(box) <= 256
    for c, b, a in itertools.product(range(box[3]), range(item, item + box[2]), range(box[1])):
        is_inside = a < sizes[1] and 0 <= b < sizes[2] and c < sizes[3]
        yield a * strides[0] + b * strides[1] + c * strides[2] if is_inside else None


@for_each_head_count
def test_each_column_meets_its_own_weight(plain, heads):
    """wgmma gives lane c of a quad the columns 8 * pair + 2 * c and the next."""
    for rows in range(1, 512 // heads + 1):
        plain.tile_shape(rows, heads, shape := integers([0] * 3))
        team_rows, splits_rows, box_rows = shape
        assert (
            team_rows * heads <= 256 and team_rows * splits_rows < rows <= team_rows << splits_rows
        )
        starts = range(3, 3 + team_rows, box_rows)
        columns = [at for row in starts for at in copied_lines(plain, heads, 99, 0, box_rows, row)]
        for pair, lane in itertools.product(range(team_rows * heads // 8), range(4)):
            first = 3 * heads + plain.weight_of(team_rows, heads, pair, lane)
            assert columns[8 * pair + 2 * lane :][:2] == [128 * first, 128 * first + 128]


def test_no_copy_leaves_its_tensor(plain):
    stride = PAGE_BYTES + 48
    assert [*copied_lines(plain, 64, 5, stride, 0, 4)] == [4 * stride + 128 * n for n in range(66)]
    for page in (-1, 5):
        assert {*copied_lines(plain, 64, 5, stride, 0, page)} == {None}
    assert {*copied_lines(plain, 32, 5, 0, 4, 4)} == {None, *range(4 * 4096, 5 * 4096, 128)}


def test_each_key_has_one_quad_which_finds_its_scale(plain):
    keys = Counter(plain.key_of_thread(thread, which) for thread in range(128) for which in (0, 1))
    assert keys == dict.fromkeys(range(64), 4)
    # The 128-byte swizzle puts piece p of line n in place p ^ (n % 8).
    words = torch.arange(66 * 32).view(66, 8, 4)
    swizzled = torch.stack(
        [line[torch.arange(8) ^ n % 8] for n, line in enumerate(words)]
    ).flatten()
    assert [swizzled[plain.offset_of_scale(key) // 4] for key in range(64)] == [*range(2048, 2112)]
