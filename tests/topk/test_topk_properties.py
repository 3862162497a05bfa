"""Every form agrees with the reference on arbitrary bits, windows, strides, k and page sizes."""

import pytest
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from dsa_kernels._families.sample import bits as bits_of
from dsa_kernels._families.topk.hard_rows import DISTRIBUTIONS, DTYPES, make_row
from helpers.sweeps import sweep
from helpers.topk_checks import INT32_MAX, K, int32
from helpers.topk_forms import FORMS, Call

ANY_INT32 = st.integers(-(2**31), INT32_MAX)


@st.composite
def score_rows(draw, width, k, dtype):
    """A known distribution, or a few arbitrary bit patterns with some of their low bits random."""
    if width > 0 and draw(st.booleans()):
        return make_row(draw(st.sampled_from(list(DISTRIBUTIONS))), width, k, "cpu", dtype)
    row = torch.empty(width, dtype=dtype)
    bits = 8 * dtype.itemsize
    specials = torch.tensor([0.0, -0.0, torch.inf, -torch.inf], dtype=dtype)
    pattern = st.integers(0, 2**bits - 1) | st.sampled_from(bits_of(specials).tolist())
    palette = torch.tensor(draw(st.lists(pattern, min_size=1, max_size=6)))
    noise = torch.randint(2 ** draw(st.integers(0, bits)), (width,))
    bits_of(row).copy_(palette[torch.randint(len(palette), (width,))] ^ noise)
    return row


@st.composite
def laid_out(draw, rows, device):
    """The rows on the device at any alignment: padded, dense, or all the first with stride 0."""
    count, width = rows.shape
    offset = draw(st.integers(0, 9))
    stride = draw(st.sampled_from([width, width + 1, width + 6, width + 64, 0]))
    storage = rows.new_empty(offset + count * stride + width + 8, device=device)
    bits_of(storage).fill_(-1)  # NaN as a score.
    distinct = count if stride else 1
    storage.as_strided((distinct, width), (stride or width, 1), offset).copy_(rows[:distinct])
    return storage.as_strided(rows.shape, (stride, 1), offset)


@st.composite
def calls(draw, form, device):
    torch.manual_seed(draw(st.integers(0, 2**32)))
    rows, dtype = draw(st.integers(1, 4)), draw(st.sampled_from(DTYPES))
    k = draw(st.sampled_from([K, 512]) | st.integers(1, K))
    width = draw(st.sampled_from([k, 8192, 40000, 100000, 16])) + draw(st.integers(0, 40)) - 1

    def vector(*likely):
        values = st.one_of(*likely, st.integers(-2, width + 2), ANY_INT32)
        return int32(draw(st.lists(values, min_size=rows, max_size=rows)), device)

    def optional(value):
        return None if draw(st.booleans()) else value

    page_size = 2 ** draw(st.integers(0, 9)) if "page_size" in form.takes else 1
    pages = -(-width // page_size) * draw(st.sampled_from([4, 5, 4, 3])) // 4
    row_to_batch = optional(vector(st.integers(0, rows - 1), st.integers(-1, rows)))
    takes_requests = "cu_seqlens_q" in form.takes
    any_table_rows = takes_requests or ("row_to_batch" in form.takes and row_to_batch is not None)
    table_rows = draw(st.integers(1, 5)) if any_table_rows else rows
    largest_page = draw(st.sampled_from([1000, 2**31]))  # The larger wraps when it is scaled.
    table = torch.randint(-1, largest_page, (table_rows, pages)).int()
    bounds = st.lists(st.integers(0, rows), min_size=table_rows - 1, max_size=table_rows - 1)
    scores = torch.stack([draw(score_rows(width, k, dtype)) for _ in range(rows)])
    call = Call(
        draw(laid_out(scores, device)),
        k,
        vector(st.integers(width - 9, width), st.integers(width // 2, width), st.just(k + 1)),
        starts=optional(vector(st.integers(0, 9), st.integers(0, width // 2))),
        offsets=vector(),
        table=draw(laid_out(table, device)),
        page_size=page_size,
        row_to_batch=row_to_batch,
        cu_seqlens_q=int32([0, *sorted(draw(bounds)), rows], device),
    )
    return form.narrow(call)


@pytest.mark.parametrize("examples", sweep([50, 300], quick=[50]))
@pytest.mark.usefixtures("wild_values")
def test_every_form_agrees_with_the_reference(topk_backend, examples):
    is_cpu_backend = topk_backend.name == "cpu"

    @settings(
        max_examples=examples // 5 if topk_backend.device == "cuda" else examples,
        derandomize=True,
        database=None,
        deadline=None,
        # A failure on a GPU may not repeat, or may have ended the context.
        phases=[Phase.generate, Phase.shrink] if is_cpu_backend else [Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data(), st.sampled_from(list(FORMS)), st.integers(0, 3))
    def agrees(data, name, shift):
        FORMS[name].check(data.draw(calls(FORMS[name], topk_backend.device)), shift=shift)

    agrees()
