"""SGLang's real `Indexer`, attention backend and key cache, on CPU tensors.

Its Triton kernels run in Triton's interpreter. Plain torch stands in for DeepGEMM and for the FP8
quantisation. Queries and keys are not rotated.
"""

import contextlib
import importlib
import inspect
import re
import sys
from types import SimpleNamespace
from unittest import mock

import torch
from transformers import PretrainedConfig
from triton.runtime import interpreter

from dsa_kernels.integrations.worker import WORKER
from helpers.real_sglang import IS_OLD

K, PAGE, CONTEXT, REQUESTS, DRAFTS, HIDDEN, LAYERS = 32, 64, 384, 4, 3, 16, 2


def _import(name):
    return importlib.import_module(f"sglang.srt.{name}")


indexers = _import("layers.attention.dsa.dsa_indexer")
backends = _import("layers.attention.dsa_backend")
pools = _import("mem_cache.memory_pool")
contexts = _import("model_executor.forward_context")
batches = _import("model_executor.forward_batch_info")
runtime = _import("runtime_context")
_metadata_kernels = importlib.import_module(
    f"sglang.kernels.ops.attention.{'dsa_metadata' if IS_OLD else 'dsa.metadata'}"
)
Mode = batches.ForwardMode


def _scores(q, keys, scales, weights):
    q = q.as_subclass(torch.Tensor).double()
    return (
        (weights.double()[:, None] @ (q @ keys.double().mT).relu()).squeeze(1).mul(scales).float()
    )


class DeepGemm:
    """Its schedule is the lengths, so scoring can tell when it is stale."""

    scorings = 0

    def get_num_sms(self):
        return 132

    def get_paged_mqa_logits_metadata(self, lengths, page_size, multiprocessors):
        return lengths.clone()

    def fp8_paged_mqa_logits(self, q, cache, weights, lengths, table, schedule, *_, **__):
        assert torch.equal(schedule, lengths), "a stale schedule"
        self.scorings += 1
        pages = cache.flatten(1)[table]
        keys = pages[..., : PAGE * 128].reshape(len(table), -1, 128).view(torch.float8_e4m3fn)
        scales = pages[..., PAGE * 128 :].flatten(1).contiguous().view(torch.float32)
        return _scores(q.flatten(0, 1), keys, scales, weights)

    def fp8_mqa_logits(self, q, keys_and_scales, weights, *_, **__):
        self.scorings += 1
        return _scores(q, *keys_and_scales, weights)


_deep_gemm = DeepGemm()  # SGLang keeps the functions that it first finds.


class _OnIndexedDevice(torch.Tensor):
    """SGLang's prefill asserts that q's device has an index."""

    device = torch.device("cpu", 0)


def _as_if_on_cuda(launcher):
    return mock.patch.object(torch.Tensor, "is_cuda", True)(launcher)


def _with_boolean_masks(memory):
    """Triton's interpreter refuses its own result for a scalar mask and-ed with a vector."""
    return SimpleNamespace(
        load=lambda pointers, mask, *rest: memory.load(pointers, mask != 0, *rest),
        store=lambda pointers, values, mask: memory.store(pointers, values, mask != 0),
    )


def _quantise(x, *_):
    scales = x.float().abs().amax(-1, keepdim=True) / 448
    return (x / scales).to(torch.float8_e4m3fn), scales


def _flash_mla_plan(cache_seqlens, **_):
    return torch.ones(132, 8).int(), torch.ones(len(cache_seqlens) + 1).int()


def _with_indexed_q(original):
    def method(*args, **kwargs):
        is_q = [getattr(each, "dtype", None) == torch.float8_e4m3fn for each in args]
        args = [
            a.as_subclass(_OnIndexedDevice) if q else a for a, q in zip(args, is_q, strict=True)
        ]
        return original(*args, **kwargs)

    return method


class Server:
    """Four requests with shuffled pages and random cached keys."""

    def __init__(self, heads, prefill_backend, attention_heads, config):
        self.config = hf_config = PretrainedConfig(
            architectures=["DeepseekV32ForCausalLM"],
            index_topk=K,
            num_hidden_layers=LAYERS,
            **config,
        )
        pool_tokens = config.get("index_kpool", 1)
        page, pooling = PAGE * pool_tokens, {}
        if pool_tokens > 1:
            pooling = {"index_kpool": pool_tokens, "index_kpool_compress": True}
            pooling |= {"max_running_requests": REQUESTS, "tail_extra_slots": DRAFTS}
        context = CONTEXT * pool_tokens
        self.pool = pools.DSATokenToKVPool(
            size=REQUESTS * context,
            page_size=page,
            kv_lora_rank=512,
            dtype=torch.float8_e4m3fn,
            qk_rope_head_dim=64,
            layer_num=LAYERS,
            device="cpu",
            index_head_dim=128,
            enable_memory_saver=False,
            kv_cache_dim=656,
            **pooling,
        )
        for layer in range(LAYERS):
            cache = self.pool.get_index_k_with_scale_buffer(layer)
            keys, scales = _quantise(torch.randn(len(cache), PAGE, 128))
            cache[:, : PAGE * 128] = keys.flatten(1).view(torch.uint8)
            cache[:, PAGE * 128 :] = scales.flatten(1).view(torch.uint8)
        pages = 1 + torch.randperm(REQUESTS * CONTEXT // PAGE).view(REQUESTS, -1, 1)
        self.slots = (pages * page + torch.arange(page)).flatten(1).int()
        self.runner = SimpleNamespace(
            device="cpu",
            model=torch.nn.Module(),
            page_size=page,
            server_args=runtime.get_server_args(),
            model_config=SimpleNamespace(
                hf_config=hf_config,
                context_len=context,
                num_attention_heads=attention_heads,
                qk_nope_head_dim=128,
                kv_lora_rank=512,
                qk_rope_head_dim=64,
            ),
            token_to_kv_pool=self.pool,
            req_to_token_pool=SimpleNamespace(req_to_token=self.slots, row_width=context),
            hisparse_coordinator=None,
            kv_cache_dtype=torch.float8_e4m3fn,
            is_draft_worker=False,
            runner_ids=None,
            max_running_requests=REQUESTS,
        )
        self.backend = backends.DeepseekSparseAttnBackend(self.runner)
        self.backend.dsa_prefill_impl = prefill_backend
        self.backend.init_cuda_graph_state(REQUESTS, REQUESTS * DRAFTS)
        self.indexer = indexers.Indexer(
            HIDDEN, heads, 128, 64, K, HIDDEN, CONTEXT, 10000.0, 1, None, config=hf_config
        )
        self.indexer.sm_count = 132
        self.indexer.float().requires_grad_(False)
        for parameter in self.indexer.parameters():
            parameter.normal_()
        self.deep_gemm = _deep_gemm
        _deep_gemm.scorings = 0

    def batch(self, mode, lengths, new_tokens=None, padding=0):
        """Each request sees `lengths` keys from its last row. Rows of `padding` follow them all."""
        new_tokens = new_tokens or [1 if mode == Mode.DECODE else DRAFTS] * len(lengths)
        requests = torch.randperm(REQUESTS)[: len(lengths)]
        spans = [torch.arange(n - new, n) for n, new in zip(lengths, new_tokens, strict=True)]
        spans = [span.clamp(min=0) for span in spans]
        slots = [self.slots[request, span] for request, span in zip(requests, spans, strict=True)]
        pad = torch.zeros(padding, dtype=torch.int64)
        seq_lens = torch.tensor(lengths) - (DRAFTS if mode == Mode.TARGET_VERIFY else 0)
        rows = sum(new_tokens) + padding
        batch = batches.ForwardBatch(
            forward_mode=mode,
            batch_size=len(lengths),
            input_ids=torch.zeros(rows, dtype=torch.int64),
            req_pool_indices=requests,
            seq_lens=seq_lens,
            out_cache_loc=torch.cat([*slots, pad]),
            seq_lens_sum=int(seq_lens.sum()),
            seq_lens_cpu=seq_lens,
            positions=torch.cat([*spans, pad]),
        )
        if mode not in (Mode.DECODE, Mode.TARGET_VERIFY):
            batch.extend_num_tokens, batch.extend_seq_lens_cpu = sum(new_tokens), new_tokens
            batch.extend_seq_lens = torch.tensor(new_tokens, dtype=torch.int32)
            batch.extend_prefix_lens_cpu = (seq_lens - batch.extend_seq_lens).tolist()
        batch.hidden = torch.randn(2, rows, HIDDEN)
        return batch

    def eager(self, *arguments, **options):
        batch = self.batch(*arguments, **options)
        self.backend.init_forward_metadata(batch)
        return batch

    def for_graph(self, *arguments, in_capture=False):
        batch = self.batch(*arguments)
        self.backend.init_forward_metadata_out_graph(batch, in_capture=in_capture)
        return batch

    def forward(self, batch):
        return self.indexer.forward_cuda(*batch.hidden, batch.positions, batch, 1)

    def with_indexed_q(self):
        """For a prefill that may go to SGLang's own scoring."""
        ragged = indexers.Indexer._get_topk_ragged
        if "indexer" in WORKER.left:
            ragged = _with_indexed_q(ragged)
        return mock.patch.object(indexers.Indexer, "_get_topk_ragged", ragged)

    @contextlib.contextmanager
    def without_our_scoring(self):
        paged = inspect.unwrap(indexers.Indexer._get_topk_paged)
        ragged = _with_indexed_q(inspect.unwrap(indexers.Indexer._get_topk_ragged))
        with mock.patch.multiple(indexers.Indexer, _get_topk_paged=paged, _get_topk_ragged=ragged):
            yield


@contextlib.contextmanager
def serve(heads=64, prefill_backend="flashmla_kv", attention_heads=128, arguments=(), **config):
    """`arguments` are the server's."""
    with contextlib.ExitStack() as stack:

        def patch(owner, name, value):
            stack.enter_context(mock.patch.object(owner, name, value, create=True))

        stack.enter_context(mock.patch.dict(WORKER.left, stores="a test takes it up if it wants"))
        arguments = {"dsa_decode_backend": "fa3"} | dict(arguments)
        stack.enter_context(
            runtime.get_context().override_server_args(
                device="cpu",
                speculative_num_draft_tokens=DRAFTS,
                dsa_prefill_backend="flashmla_kv",
                **arguments,
            )
        )
        ranks = (
            {"attn_cp_size": 1} if IS_OLD else {"attn_dcp_rank": 0, "attn_tp_rank": 0, "tp_rank": 0}
        )
        stack.enter_context(
            runtime.get_parallel().override(attn_tp_size=arguments.get("tp_size", 1), **ranks)
        )
        patch(indexers, "get_rope_wrapper", lambda *_, **__: lambda positions, q, k: (q, k))
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        patch(torch.cuda, "get_device_capability", lambda *_: (9, 0))
        server = Server(heads, prefill_backend, attention_heads, config)
        server.patch = patch

        # From here on, SGLang takes its branches for CUDA.
        patch(indexers, "_is_cuda", True)
        patch(backends, "is_cuda", lambda: True)
        patch(backends, "seqlens_expand_triton", _as_if_on_cuda(backends.seqlens_expand_triton))
        for owner in (server.backend, _metadata_kernels):
            for name in [name for name in vars(owner) if re.match(r"_?fused_\w+_metadata$", name)]:
                patch(owner, name, _as_if_on_cuda(getattr(owner, name)))
        patch(interpreter, "_interpreter", _with_boolean_masks(interpreter._interpreter))
        patch(backends, "get_device_sm", lambda: 0)
        for module in (indexers, backends):
            patch(module, "deep_gemm", server.deep_gemm)
        sys.modules["deep_gemm"] = server.deep_gemm
        stack.callback(sys.modules.pop, "deep_gemm")
        if IS_OLD:
            patch(server.backend, "_compute_flashmla_metadata", lambda *_, **__: None)
        else:
            server.plan = mock.Mock(side_effect=_flash_mla_plan)
            patch(type(server.backend), "_call_get_mla_metadata", server.plan)
        patch(indexers, "rotate_activation", lambda x: x)
        patch(indexers, "can_use_dsa_fused_store", lambda *_: False)
        quantiser = "attention.dsa.triton_kernel" if IS_OLD else "quantization.act_quant_triton"
        patch(importlib.import_module(f"sglang.kernels.ops.{quantiser}"), "act_quant", _quantise)
        real_mm = torch.mm
        patch(torch, "mm", lambda a, b, out_dtype=None: real_mm(a, b))
        stack.enter_context(
            contexts.forward_context(contexts.ForwardContext(attn_backend=server.backend))
        )
        yield server
