"""A wrong value is reported with no setting: at once on the CPU, and by the next call on a GPU."""

import logging
import threading

import pytest
import torch

import dsa_kernels
from dsa_kernels import BadValueError
from dsa_kernels._runtime import faults
from helpers.backends import BACKENDS
from helpers.copy_cases import Arena
from helpers.processes import run_python

GPUS = [each.as_param() for each in BACKENDS if each.name in ("emulator32", "gpu")]
WRONG_POSITION = "positions must be one of the 16 rows of cos_sin_cache, but is 16 in token 1"


def rotation(*positions, device="cpu", dtype=torch.int64):
    """A call whose tensors are ready. Only the positions from 0 to 15 are right."""
    at = torch.tensor(positions, device=device, dtype=dtype)
    query, cache = torch.ones(len(at), 2, 8, device=device), torch.ones(16, 8, device=device)
    return lambda: dsa_kernels.rotary_embedding(at, query, None, 8, cache)


def wait_for(backend):
    torch.get_device_module(backend.device).synchronize()


def test_the_cpu_raises_in_the_call_and_names_the_first_row():
    with pytest.raises(BadValueError, match=f"{WRONG_POSITION}, in this call of rotary_embedding"):
        rotation(3, 16, *[99] * 100_000)()
    rotation(15)()


@pytest.mark.parametrize("gpu", GPUS)
def test_on_a_gpu_the_next_call_raises_once_and_writes_nothing(gpu):
    scores = torch.ones(1, 4, device=gpu.device)
    out = torch.full((1, 2), -7, dtype=torch.int32, device=gpu.device)
    with gpu.active():
        rotation(3, 16, device=gpu.device)()
        wait_for(gpu)
        with pytest.raises(BadValueError, match=f"{WRONG_POSITION}, in an earlier call of rotary_"):
            dsa_kernels.topk(scores, 2, out=out)
        assert out.tolist() == [[-7, -7]]
        assert dsa_kernels.topk(scores, 2, out=out).tolist() == [[0, 1]]


@pytest.mark.parametrize("gpu", GPUS)
def test_when_asked_a_gpus_call_raises_its_own(gpu):
    with gpu.active(), faults.mode("wait"), pytest.raises(BadValueError, match="in this call"):
        rotation(3, 16, device=gpu.device)()


def test_when_asked_they_are_only_counted_and_logged_once(backend, caplog, monkeypatch):
    monkeypatch.setattr(faults, "_counts", faults._counts.__class__())
    with faults.mode("count"), caplog.at_level(logging.WARNING):
        for _ in range(3):
            rotation(3, 16, device=backend.device)()
            wait_for(backend)
    assert dsa_kernels.wrong_value_counts() == {"rotary_embedding: positions": 3}
    [message] = caplog.messages
    assert WRONG_POSITION in message


@pytest.mark.parametrize("position", [16, -1, 2**31, -(2**63)])
def test_a_position_outside_the_cache(backend, position):
    with pytest.raises(BadValueError, match=f"positions .* but is {position} in token 2"):
        rotation(0, 15, position, device=backend.device)()
        dsa_kernels.synchronize()


def test_tokens_count_on_through_sequences_that_take_a_launch_each(backend):
    with torch.device(backend.device):
        query, positions = torch.ones(2, 5, 8)[:, :3], torch.tensor([[1, 2, 3], [4, 20, 6]])
        with pytest.raises(BadValueError, match="is 20 in token 4"):
            dsa_kernels.rotary_embedding(positions, query, None, 8, torch.ones(16, 8))
            dsa_kernels.synchronize()


@pytest.mark.parametrize("head_size", [8, 10], ids=["vectors", "elements"])
def test_a_slot_outside_the_buffers_but_not_that_of_padding(backend, head_size):
    def store(*slots):
        with torch.device(backend.device):
            q, k, value = torch.ones(3, 3, 2, head_size)
            buffers, at = torch.ones(2, 5, 2, head_size), torch.tensor(slots)
            fused = dsa_kernels.FusedSetKVBufferArg(value, *buffers, at)
            dsa_kernels.apply_rope_with_cos_sin_cache_inplace(
                q, k, torch.ones(16, 8), torch.arange(3), is_neox=True, fused_args=fused
            )
        dsa_kernels.synchronize()

    store(-1, 0, 4)
    for slot in (5, -2):
        with pytest.raises(BadValueError, match=f"cache_loc .* 5 slots, but is {slot} in row 1"):
            store(0, slot, 1)


@pytest.mark.parametrize(("length", "page_size"), [(129, 64), (128, 32)])
def test_a_live_length_past_a_table_but_not_that_of_padding(backend, length, page_size):
    arena = Arena(backend.device)
    source, copy = arena.source(2, 128), dsa_kernels.bind_metadata_copy([arena.metadata(2, 128)])

    def copy_live(*lengths, page_size):
        lengths = torch.tensor(lengths, dtype=torch.int32, device=backend.device)
        copy(source, live_lengths=lengths, page_size=page_size)
        dsa_kernels.synchronize()

    copy_live(-4, 128, page_size=64)
    with pytest.raises(BadValueError, match=f"live_lengths .* is {length} in row 1"):
        copy_live(0, length, page_size=page_size)


def test_direct_calls_and_compiled_code_report_too():
    q, k = torch.ones(2, 2, 1, 8)
    cache, at = torch.ones(16, 8), torch.tensor([3, 16])
    with pytest.raises(RuntimeError, match=r"pos_ids .* is 16 in token 1"):
        torch.ops.dsa_kernels.apply_rope_pos_ids_cos_sin_cache(
            q, k, q, k, cache, at, False, False, None, None, None, None
        )
    compiled = torch.compile(dsa_kernels.rotary_embedding, fullgraph=True, backend="aot_eager")
    with pytest.raises(RuntimeError, match=WRONG_POSITION):
        compiled(at, q, k, 8, cache)


def test_a_thread_on_the_cpu_gets_its_own_faults_alone():
    raised = []

    def count_faults(call):
        count = 0
        for _ in range(2000):
            try:
                call()
            except BadValueError:
                count += 1
        raised.append(count)

    threads = [threading.Thread(target=count_faults, args=[rotation(at)]) for at in (15, 16)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(raised) == [0, 2000]


PROGRAM = """
import os, torch, dsa_kernels
torch.set_default_device(os.environ["DEVICE"])
at, query, cache = torch.tensor([3, 16]), torch.ones(2, 8), torch.ones(16, 8)
def rotate(): dsa_kernels.rotary_embedding(at, query, None, 8, cache)
"""


def test_the_variable_turns_raising_off():
    finished = run_python("-c", f"{PROGRAM}rotate(); rotate()", DEVICE="cpu", DSA_KERNELS_CHECK="0")
    assert finished.stderr.count(WRONG_POSITION) == 1


@pytest.mark.gpu
def test_a_fault_that_nobody_saw_is_printed_at_exit():
    program = f"{PROGRAM}torch.cuda._sleep(500_000_000); rotate()"
    assert WRONG_POSITION in run_python("-c", program, DEVICE="cuda").stderr


@pytest.mark.gpu
@pytest.mark.parametrize("setting", ["", "1"])
def test_the_first_call_of_a_process_may_be_captured(setting):
    program = f"""{PROGRAM}
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    rotate()
dsa_kernels.synchronize()
graph.replay()
try:
    dsa_kernels.synchronize()
except dsa_kernels.BadValueError as error:
    print(error)
"""
    finished = run_python("-c", program, DEVICE="cuda", DSA_KERNELS_CHECK=setting)
    assert WRONG_POSITION in finished.stdout and WRONG_POSITION not in finished.stderr


@pytest.mark.gpu
def test_a_fault_waits_out_a_capture_and_no_call_waits_for_the_gpu():
    right, on_cpu = rotation(3, device="cuda"), rotation(3)
    rotation(3, 16, device="cuda")()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        right()
        on_cpu()
    with pytest.raises(BadValueError, match=WRONG_POSITION):
        on_cpu()
    torch.cuda._sleep(1_000_000_000)
    right()
    assert not torch.cuda.current_stream().query()


@pytest.mark.gpu
def test_the_child_of_a_fork_can_call_the_cpu():
    program = f"""{PROGRAM}
at[1] = 0
rotate()
if os.fork() == 0:
    dsa_kernels.topk(torch.ones(1, 4, device="cpu"), 2)
    os._exit(0)
assert os.wait()[1] == 0
"""
    run_python("-c", program, DEVICE="cuda")
