"""`topk` with offsets, a page table, positions and values."""

import pytest
import torch

import dsa_kernels
from dsa_kernels import UnsupportedError, reference
from dsa_kernels._families.sample import bits as bits_of
from dsa_kernels._families.topk.hard_rows import DTYPES, INF, make_row
from helpers.sweeps import sweep
from helpers.topk_checks import POISON, Batch, Output, int32

pytestmark = pytest.mark.long

SCORES = [[0.5, 3.0, 2.0, 3.0, 1.0], [4.0, 1.0, 2.0, 0.0, 9.0]]
TABLE = [[7, 2, 5], [4, 0, 1], [3, 6, 8]]


def test_by_hand(backend):
    with torch.device(backend.device):
        scores, table, lengths = torch.tensor(SCORES), torch.tensor(TABLE), torch.tensor([5, 2])
        positions, values = torch.zeros(2, 3, dtype=torch.int32), torch.zeros(2, 3)

        def select(**mapping):
            outputs = {"out_positions": positions.zero_(), "out_values": values.zero_()}
            out = dsa_kernels.topk(scores, 3, lengths=lengths, **mapping, **outputs)
            assert positions.tolist() == [[1, 2, 3], [0, 1, -1]]
            assert values.tolist() == [[3, 2, 3], [4, 1, -INF]]
            return out.tolist()

        assert select() == [[1, 2, 3], [0, 1, -1]]
        assert select(offsets=torch.tensor([10, -20])) == [[11, 12, 13], [-20, -19, -1]]
        assert select(page_table=table, page_size=2) == [[15, 4, 5], [8, 9, -1]]
        by_row = select(page_table=table.t().contiguous().t(), page_size=2, table_rows=lengths % 3)
        assert by_row == [[7, 12, 13], [6, 7, -1]]


@pytest.mark.parametrize("dtype", sweep(DTYPES, quick=DTYPES[1:2]))
@pytest.mark.parametrize("mapping", ["none", "offsets", "pages"])
@pytest.mark.parametrize("wants_positions", [False, True])
def test_values_are_the_winners_bits(topk_backend, dtype, mapping, wants_positions):
    device, k = topk_backend.device, 700
    rows = [make_row("normal", length, k, device, dtype) for length in (0, 5, k, 9000, 100_000)]
    rows[3][::1000], rows[3][1::1000], rows[1][:2] = -torch.nan, torch.inf, -0.0
    batch = Batch.of(rows, k, starts=[3, 0, 1, 2, 5], padding=1)
    with torch.device(device):
        options = {
            "none": {},
            "offsets": {"offsets": torch.randint(2**30, (5,))},
            "pages": {
                "page_table": torch.randint(2**20, (2, 1600)),
                "page_size": 64,
                "table_rows": torch.randint(2, (5,)),
            },
        }[mapping] | {"lengths": batch.lengths, "starts": batch.starts}
        buffer, expected = torch.full((2, 5, k + 3), 77, dtype=dtype)
    out, positions = Output(5, k, device, padding=1), Output(5, k, device, padding=2)
    outputs = {"out": out.tensor, "out_positions": positions.tensor if wants_positions else None}
    dsa_kernels.topk(batch.scores, k, out_values=buffer[:, 1:-2], **options, **outputs)
    out.assert_holds(reference.topk(batch.scores, k, out_values=expected[:, 1:-2], **options))
    assert torch.equal(bits_of(buffer), bits_of(expected))
    if wants_positions:
        positions.assert_holds(batch.expected)


@pytest.mark.usefixtures("wild_values")
def test_a_short_row_is_cut_to_the_scores_only_for_values(backend):
    with torch.device(backend.device):
        scores, values = torch.tensor(SCORES)[:, :2], torch.zeros(2, 4)
        window = {"lengths": torch.tensor([4, 3]), "starts": torch.tensor([1, 9])}
    for select in (dsa_kernels.topk, reference.topk):
        assert select(scores, 4, **window).tolist() == [[0, 1, 2, 3], [0, 1, 2, -1]]
        cut = select(scores, 4, **window, out_values=values.zero_())
        assert cut.tolist() == [[0, -1, -1, -1], [-1] * 4]
        assert values.tolist() == [[3, -INF, -INF, -INF], [-INF] * 4]


def test_without_lengths_a_table_does_not_lengthen_the_row(backend):
    scores, table = torch.tensor(SCORES, device=backend.device), int32([[1], [2]], backend.device)
    for select in (dsa_kernels.topk, reference.topk):
        slots = select(scores, 8, page_table=table, page_size=8, starts=table[:, 0])
        assert slots.tolist() == [[8, 9, 10, 11, -1, -1, -1, -1], [16, 17, 18, -1, -1, -1, -1, -1]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"offsets": int32([0, 0]), "page_table": int32(TABLE)}, "offsets must be None when"),
        ({"page_size": 64}, "page_size must be 1 when page_table is None"),
        ({"table_rows": int32([0, 0])}, "table_rows must be None when page_table is None"),
        ({"page_table": int32(TABLE), "page_size": 3}, "page_size must be a power of two"),
        ({"page_table": int32(TABLE), "page_size": 2.0}, "argument 'page_size'"),
        ({"page_table": int32(TABLE)[:1]}, "page_table must have a row for each"),
        ({"page_table": torch.zeros(2, 9)}, "page_table must have dtype int32"),
        ({"offsets": torch.tensor([0])}, "offsets must have size 2"),
        ({"out_positions": int32([[0] * 4] * 2)}, "out_positions must have k = 3 columns"),
        ({"out_values": torch.zeros(2, 4)}, "out_values must have k = 3 columns"),
        ({"out_values": torch.zeros(2, 3).half()}, "out_values must have the dtype of scores"),
        ({"out_values": torch.zeros(3).expand(2, 3)}, "out_values must not repeat elements"),
        ({"out_values": torch.zeros(3, 2).t()}, "out_values must have stride 1"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    out = Output(2, 3, "cpu").tensor
    with pytest.raises(UnsupportedError, match=message):
        dsa_kernels.topk(torch.tensor(SCORES), 3, out=out, **arguments)
    assert out.eq(POISON).all()
