"""Times of the top-k kernels that write positions and that this benchmark cannot install.

They were measured by the layer method, and two runs agreed within 1 microsecond. They are
vLLM 0.35.0's default dispatch; TensorRT-LLM's GVR v2 from FlashInfer 0.7.8, compiled for sm_90a and
132 multiprocessors; and a transcription of Tencent's HPC-ops.
"""

from benchmarks.results import Result

HARDWARE = "NVIDIA H100 80GB HBM3"
NAMES = ("vllm", "gvr", "hpc-ops")

_MICROSECONDS = {
    "raw 1x8K": (8.3, 8.4, 10.1),
    "raw 1x32K": (12.3, 8.5, 11.5),
    "raw 1x128K": (14.9, 8.0, 14.1),
    "raw 8x8K": (7.8, 9.6, 11.2),
    "raw 8x32K": (12.2, 9.1, 12.2),
    "raw 8x128K": (15.2, 8.8, 15.1),
    "raw 32x8K": (8.2, 13.9, 9.3),
    "raw 32x32K": (21.7, 13.1, 13.9),
    "raw 32x128K": (33.1, 12.7, 31.4),
    "raw 64x8K": (8.8, 10.2, 8.8),
    "raw 64x32K": (16.6, 11.3, 14.5),
    "raw 64x128K": (29.5, 15.9, 30.3),
    "raw 256x8K": (14.1, 12.5, 14.5),
    "raw 256x32K": (35.7, 19.9, 23.3),
    "raw 256x128K": (67.3, 70.0, 92.9),
    "raw 1x1M": (42.0, 11.6, 36.0),
    "raw 1x8K in 1M": (8.5, 16.0, 11.0),
    "raw 1x128K in 1M": (15.0, 14.1, 14.0),
    "raw 64 mixed": (28.5, 16.7, 29.3),
    "raw 255x8K+128K": (34.4, 19.5, 34.5),
}


def results(case: str, environment: dict[str, str]) -> list[Result]:
    """None for other hardware or another method, which these times say nothing about."""
    is_comparable = (environment["hardware"], environment["method"]) == (HARDWARE, "layer")
    if not is_comparable or case not in _MICROSECONDS:
        return []
    times = zip(NAMES, _MICROSECONDS[case], strict=True)
    return [Result("raw", case, name, "ok", us) for name, us in times]
