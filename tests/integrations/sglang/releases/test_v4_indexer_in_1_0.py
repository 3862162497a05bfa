"""The routed `forward_c4_indexer` against SGLang's own, on the metadata that its backend builds.

Random values stand in for the queries and the compressed keys, whose kernels need a GPU.
"""

import contextlib
import importlib
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import dsa_kernels
from dsa_kernels.integrations.sglang import v4_indexer as routing
from dsa_kernels.integrations.worker import WORKER
from helpers import sglang_indexer
from helpers.sglang_indexer import DRAFTS, REQUESTS, Mode

backends = importlib.import_module("sglang.srt.layers.attention.deepseek_v4_backend")
indexers = importlib.import_module("sglang.srt.layers.attention.dsv4.indexer")
K, PAGE_TOKENS, PAGES, HEADS = 512, 256, 10, 64
LENGTHS = [2500, 2306, 3]  # The second one's drafts cross a page's end, and the last has no key.


class Backend(backends.DeepseekV4AttnBackend):
    def __init__(self):
        indexers.C4IndexerBackendMixin.__init__(self)
        pages = 1 + torch.randperm(REQUESTS * PAGES).view(REQUESTS, PAGES, 1)
        self.req_to_token = (pages * PAGE_TOKENS + torch.arange(PAGE_TOKENS)).flatten(1).int()
        cache = torch.zeros(REQUESTS * PAGES + 1, 64 * 132, dtype=torch.uint8)
        keys = torch.randint(-3, 4, (len(cache) * 64, 128)).float()
        dsa_kernels.store_indexer_keys(keys, cache, torch.arange(len(keys)), power_of_two=True)
        self.token_to_kv_pool = SimpleNamespace(
            request_window=None,
            full_to_swa_index_mapping=torch.arange(len(cache) * PAGE_TOKENS),
            get_index_k_with_scale_buffer=lambda layer_id: cache,
        )
        self.page_size, self.index_topk, self.present_ratios, self.low_ratios = (
            PAGE_TOKENS,
            K,
            (4,),
            (),
        )
        self.cuda_int32_kwargs = {"dtype": torch.int32}
        self.trtllm_attn = self.enable_deepseek_v4_fp4_indexer = False
        self.hisparse_coordinator, self.speculative_num_draft_tokens = None, DRAFTS
        self.forward_indexer_compressor = mock.Mock()

    def prepare(self, batch, new_tokens, **options):
        core = self.make_core_attn_metadata(
            self.req_to_token,
            batch.req_pool_indices.repeat_interleave(torch.tensor(new_tokens)),
            (batch.positions + 1).int(),
            PAGES * PAGE_TOKENS,
            batch.positions,
            is_prefill=batch.forward_mode == Mode.EXTEND,
        )
        step = self.init_forward_metadata_indexer(core, **options)
        self.forward_metadata = backends.DSV4Metadata(core, step)
        return core


def make_indexer(rows):
    indexer = object.__new__(indexers.C4Indexer)
    q = torch.randint(-3, 4, (rows, HEADS, 128)).to(torch.float8_e4m3fn)
    weights = torch.randint(-3, 4, (rows, HEADS, 1)).float()
    vars(indexer).update(
        n_heads=HEADS,
        head_dim=128,
        index_topk=K,
        layer_id=0,
        use_fp4_indexer=False,
        compressor=None,
        compute_weights=lambda x, skip_scale: weights[: len(x)],
        compute_q=lambda q_lora, positions, weights, _: (q[: len(q_lora)], weights),
    )
    return indexer


@contextlib.contextmanager
def serve():
    with (
        sglang_indexer.serve() as server,
        indexers.envs.SGLANG_OPT_USE_JIT_INDEXER_METADATA.override(False),
    ):
        server.patch(backends, "_create_flashmla_metadata", lambda: None)
        server.backend = Backend()
        server.slots = server.backend.req_to_token
        yield server


@pytest.mark.parametrize(
    ("mode", "new_tokens", "in_a_graph", "requests"),
    [
        (Mode.DECODE, [1, 1, 1], False, 3),
        (Mode.TARGET_VERIFY, [DRAFTS] * 3, False, 3),
        (Mode.EXTEND, [2, 5, 3], False, 3),
        (Mode.EXTEND, [2, 5, 3], True, 10),
    ],
    ids=["decode", "verify", "prefill", "a prefill's graph"],
)
def test_every_phase(mode, new_tokens, in_a_graph, requests):
    with serve() as server:
        backend, batch = server.backend, server.batch(mode, LENGTHS, new_tokens)
        x = torch.zeros(sum(new_tokens) + 2, 1)  # With padding.
        indexer = make_indexer(len(x))

        def winners():
            core = backend.prepare(batch, new_tokens, use_prefill_cuda_graph=in_a_graph)
            backend.forward_c4_indexer(x=x, q_lora=x, c4_indexer=indexer, forward_batch=batch)
            return core.c4_sparse_page_indices, core.c4_sparse_raw_indices

        with mock.patch.object(routing, "indexer_topk", wraps=routing.indexer_topk) as spy:
            ours = winners()
        assert len(spy.call_args.args[3]) == requests
        assert (server.deep_gemm.scorings, backend.forward_indexer_compressor.call_count) == (0, 1)
        with mock.patch.dict(WORKER.left, v4_indexer="for comparison"):
            torch.testing.assert_close(ours, winners())
        assert server.deep_gemm.scorings == 1
    assert (ours[0][0] >= 64).all() and (ours[0][-1] == -1).all()
    assert (ours[1] is not None) == (mode == Mode.EXTEND)


def test_names_each_unchecked_configuration():
    with serve() as server:
        backend, indexer = server.backend, make_indexer(1)
        backend.prepare(server.batch(Mode.DECODE, [9]), [1])
        cpu = torch.device("cpu")
        assert not [*routing._obstacles(backend, indexer, cpu)]
        for owner, name, value, reason in [
            (indexer, "use_fp4_indexer", True, "FP4"),
            (indexer, "head_dim", 64, "q must have shape"),
            (backend.forward_metadata.indexer_metadata, "compressed_page_size", 1, "a page has 1"),
            (indexers, "FP8_DTYPE", torch.float8_e4m3fnuz, "e4m3fnuz"),
            (backend, "hisparse_coordinator", object(), "HiSparse"),
            (indexers, "get_global_indexer_capturer", object, "returned with the output"),
            (backend, "dsa_topk_backend", indexers.DSATopKBackend("torch"), "backend is torch"),
        ]:
            with mock.patch.dict(vars(owner), {name: value}):
                assert reason in next(routing._obstacles(backend, indexer, cpu))
