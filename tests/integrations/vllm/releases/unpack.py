"""unpack.py WHEEL FOLDER: vLLM without its libraries, but with the schemas of their top-k ops."""

import re
import sys
import zipfile
from pathlib import Path

SCHEMA = rb"\0((?:top_k_per_row_\w+|persistent_topk|cooperative_topk)\(Tensor[ -~]+)"

with zipfile.ZipFile(sys.argv[1]) as wheel:
    wheel.extractall(sys.argv[2], [n for n in wheel.namelist() if n.endswith((".py", "METADATA"))])
    schemas = re.findall(SCHEMA, wheel.read("vllm/_C_stable_libtorch.abi3.so"))
Path(sys.argv[2], "schemas.txt").write_bytes(b"\n".join(schemas))
