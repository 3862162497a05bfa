"""All that differs between SGLang's releases: an adapter for each release that differs.

An installation is never judged by its version. A function is looked for in every adapter's home for
it. A route into private code needs that code to be as checked.json records it for some release.
"""

from pathlib import Path

from dsa_kernels.integrations import checked
from dsa_kernels.integrations.sglang.releases import v0_5_16, v1_0_1
from dsa_kernels.integrations.sglang.releases.adapter import Adapter
from dsa_kernels.integrations.source import Source

RECORD = Path(__file__).with_name("checked.json")

# From the newest to the oldest.
ADAPTERS = {
    "1.0.1": v1_0_1.ADAPTER,
    "0.5.22": Adapter(
        homes={"fused_metadata_copy": "sglang.kernels.ops.attention.fused_metadata_copy"}
    ),
    "0.5.20": Adapter(homes={"fast_topk": "sglang.kernels.ops.elementwise.fast_topk"}),
    "0.5.19": Adapter(
        renamed={
            "topk_transform_512": "topk_transform_paged",
            "topk_transform_512_v2": "topk_transform_paged_v2",
        }
    ),
    "0.5.16": v0_5_16.ADAPTER,
    "0.5.12": Adapter(
        homes={"dsv4.topk": "sglang.jit_kernel.deepseek_v4"},
        renamed={
            f"nsa_{field}_{end}": f"dsa_{field}_{end}"
            for field in ("cache_seqlens", "cu_seqlens_k")
            for end in ("src", "dst", "dst0", "dst1", "dst2")
        },
    ),
}
PRIVATE_ROUTES = {route for each in ADAPTERS.values() for route in each.relies_on}
RENAMED = {old: new for each in ADAPTERS.values() for old, new in each.renamed.items()}


def homes(module: str) -> list[str]:
    """Every full name that a module of replacements.py has had, from the newest."""
    return [each.homes[module] for each in ADAPTERS.values() if module in each.homes]


def closest(route: str, source: Source) -> checked.Closest:
    return checked.closest(RECORD, route, source)
