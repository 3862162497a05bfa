"""The sm90 scorer's maxima and multiply-adds alternate, as head_sums.cuh asks of the assembler."""

import itertools
import os
import re
import zipfile

from build_scripts.code_objects import nvidia_tool
from helpers.wheels.installs import output, release_wheel, run

# A pair of columns has four maxima. Without the fence, ptxas 13.0 gathers up to 28.
LONGEST_RUN = 4


def runs_of_maxima(library):
    """Their lengths, in each of the scorer's kernels."""
    path = f"{nvidia_tool('nvdisasm').parent}:{os.environ['PATH']}"
    dump = nvidia_tool("cuobjdump"), "--dump-sass", "--gpu-architecture=sm_90a", library
    kernels = output(run("env", f"PATH={path}", *dump)).split("Function : ")
    for code in filter(re.compile(r"_ZN3dsa7indexer4sm9013indexer_score").match, kernels):
        runs = itertools.groupby(re.findall(r"FMNMX\.NAN|FFMA", code))
        yield [len([*each]) for name, each in runs if name != "FFMA"]


def test_the_sums_over_heads_have_no_long_run_of_maxima(tmp_path):
    with zipfile.ZipFile(release_wheel("sm90")) as wheel:
        library = wheel.extract("dsa_kernels/libcommon_ops.so", tmp_path)
    assert max(map(max, runs_of_maxima(library))) <= LONGEST_RUN
