"""The digests by which routes into vLLM's private code are taken or left."""

import json

import pytest

from build_scripts import record_release
from dsa_kernels.integrations.source import Source
from dsa_kernels.integrations.vllm import releases
from dsa_kernels.integrations.vllm.plugin import SERVER

RECORD = json.loads(releases.RECORD.read_text())
INSTALLED = Source.installed("vllm")


def test_the_record_has_every_part_that_its_adapter_lists_today():
    assert RECORD.keys() == SERVER.routes.keys() - {"topk", "shardq"}
    for route in RECORD:
        release, adapter, _ = releases.closest(route, INSTALLED)
        assert RECORD[route][release] == record_release.entry(releases, INSTALLED, route, adapter)


@pytest.mark.parametrize(
    ("part", "routes"),
    [
        (f"{releases.INDEXER_BACKEND}:build_prefill_chunk_metadata", ["indexer", "v4_indexer"]),
        (f"{releases.V4_LAYER}:DeepseekV4IndexerCache", ["v4_indexer"]),
        (f"{releases.ATTENTION_BACKEND}:FlashMLASparseImpl.forward_mqa", ["attention"]),
        (f"{releases.V32_LAYER}:DeepseekV32Attention", ["deterministic_mode"]),
    ],
)
def test_a_change_leaves_the_routes_that_rely_on_it(part, routes, monkeypatch):
    digest = INSTALLED.digest
    monkeypatch.setattr(INSTALLED, "digest", lambda each: "new" if each == part else digest(each))
    monkeypatch.setenv("DSA_KERNELS_UNTRIED", "on")
    left = SERVER.left(INSTALLED)
    assert list(left) == routes
    assert all(reason.endswith(f"in {part.partition(':')[2]}") for reason in left.values())
