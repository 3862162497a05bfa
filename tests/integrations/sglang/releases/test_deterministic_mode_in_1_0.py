"""`--enable-deterministic-inference`: what it admits, what it refuses, and what it then gives."""

import importlib
import json
from unittest import mock

import pytest
import torch

from dsa_kernels.integrations.worker import WORKER
from helpers.sglang_attention import attend, serve
from helpers.sglang_indexer import HIDDEN, K, Mode, indexers

MODE = {"enable_deterministic_inference": True}
TOKENS = K + 9


@pytest.fixture(autouse=True)
def the_compiled_methods_come_back():
    methods = {
        name: each
        for name, each in vars(indexers.Indexer).items()
        if "scale" in name or "gate" in name
    }
    with mock.patch.multiple(indexers.Indexer, **methods):
        yield


def resolve(folder, **arguments):
    """Runs the launcher's step for the mode."""
    config = {
        "architectures": ["DeepseekV32ForCausalLM"],
        "model_type": "deepseek_v3",
        "index_topk": K,
    }
    (folder / "config.json").write_text(json.dumps(config))
    groups = "sglang.srt.arg_groups"
    step, steps = (
        importlib.import_module(f"{groups}.{n}") for n in ("attention_hook", "resolution_hooks")
    )
    arguments = {"attention_backend": "dsa", "kv_cache_dtype": "fp8_e4m3", **MODE} | arguments
    args = importlib.import_module("sglang.srt.server_args").ServerArgs(str(folder), **arguments)
    steps.run_hook(step.handle_deterministic_inference, args)
    return step.resolved_view(args)


def test_the_launcher_admits_sparse_attention_with_an_fp8_cache(tmp_path):
    view = resolve(tmp_path)
    assert view.attention_backend == "dsa" and not view.disable_radix_cache
    with pytest.raises(RuntimeError, match="needs --kv-cache-dtype fp8_e4m3"):
        resolve(tmp_path, kv_cache_dtype="bfloat16")
    with pytest.raises(RuntimeError, match="Ray's workers"):
        resolve(tmp_path, use_ray=True)
    with pytest.raises(RuntimeError, match="pipeline"):
        resolve(tmp_path, pp_size=2)
    assert resolve(tmp_path, attention_backend="fa3", kv_cache_dtype="bfloat16")


@pytest.mark.parametrize("route", ["indexer", "topk", "attention"])
def test_a_worker_refuses_to_start_without_a_route(route):
    with (
        mock.patch.dict(WORKER.left, {route: "it failed the self-check"}),
        pytest.raises(RuntimeError, match=f"{route} stays the server's: it failed"),
        serve(8, **MODE),
    ):
        pass


def test_a_worker_refuses_another_attention_kernel():
    with (
        pytest.raises(RuntimeError, match="decode-backend is fa3"),
        serve(8, dsa_decode_backend="fa3", **MODE),
    ):
        pass


def test_the_layers_own_products_are_made_invariant_or_refused():
    model = importlib.import_module("sglang.srt.models.deepseek_v2")
    layer = object.__new__(model.DeepseekV2AttentionMLA)
    torch.nn.Module.__init__(layer)
    layer._use_min_latency_q_b_gemm, layer.use_deep_gemm_bmm = True, False
    layer.q_b_proj, layer.num_local_heads, layer.qk_head_dim = lambda x: (x + 1, None), 1, 1
    layer.w_kc = torch.zeros(1).bfloat16()
    with serve(8, **MODE) as server:
        server.runner.model.layer = layer
        type(server.backend)(server.runner)
        assert layer.q_b_proj_forward(torch.ones(1)).item() == 2
        layer.w_kc = layer.w_kc.to(torch.float8_e4m3fn)
        with pytest.raises(RuntimeError, match="per_tensor_quant_mla_fp8"):
            type(server.backend)(server.runner)


def test_a_call_that_we_would_hand_back_stops_the_server():
    with serve(8, **MODE) as server:
        server.indexer.dsa_enable_prefill_cp = True
        with pytest.raises(RuntimeError, match=r"cannot be kept.*context parallelism"):
            server.forward(server.eager(Mode.DECODE, [100]))


def test_a_token_gets_the_same_bits_alone_among_others_and_in_another_chunk():
    """The first chunk alone is too short to be scored, and would get dense attention."""
    hidden = torch.randn(2, TOKENS, HIDDEN).round()  # The CPU's products are then exact.
    q = torch.randn(TOKENS, 64, 512).bfloat16(), torch.randn(TOKENS, 64, 64).bfloat16()

    def run(server, start, end, others=()):
        mode = Mode.DECODE if end - start == 1 else Mode.EXTEND
        rows = [end - start, *[1 if mode == Mode.DECODE else 2] * len(others)]
        with mock.patch.object(torch, "randperm", torch.arange):
            batch = server.eager(mode, [end, *others], rows)
        assert not server.backend.use_mha
        batch.hidden[:, : rows[0]] = hidden[:, start:end]
        mine = [torch.cat([each[start:end], each[: sum(rows[1:])]]) for each in q]
        return attend(server, batch, mine, server.forward(batch))[: rows[0]]

    with serve(64, **MODE) as server:
        for parameter in server.indexer.parameters():
            parameter.round_()
        assert not server.backend.supports_mha_one_shot
        assert not hasattr(
            indexers.Indexer._get_logits_head_gate_fp32, "_torchdynamo_orig_callable"
        )
        whole = run(server, 0, TOKENS)
        chunks = [
            run(server, 0, 9),
            run(server, 9, TOKENS - 1, [300]),
            run(server, TOKENS - 1, TOKENS, [200, 5]),
        ]
        assert torch.equal(torch.cat(chunks), whole)
        assert server.flash_mla.call_count == server.deep_gemm.scorings == 0
