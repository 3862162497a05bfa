"""A server's ranks, each in a process of its own. They meet in a file, and talk over loopback."""

from concurrent.futures import ThreadPoolExecutor

from helpers import ROOT
from helpers.processes import run_python

_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "SGLANG_HOST_IP": "127.0.0.1", "VLLM_HOST_IP": "127.0.0.1"}


def run_ranks(program, ranks, folder):
    """Returns each rank's output. The program has the variables RANK, RANKS and ADDRESS."""

    def run(rank):
        head = f"RANK, RANKS, ADDRESS = {rank, ranks, f'file://{folder}/store'!r}\n"
        process = run_python("-c", head + program, path=[ROOT / "tests"], **_LOOPBACK)
        return process.stdout + process.stderr

    with ThreadPoolExecutor(ranks) as pool:
        return list(pool.map(run, range(ranks)))
