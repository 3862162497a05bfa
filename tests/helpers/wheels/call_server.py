"""Makes calls for another process, which may be of another architecture.

Each line of input names a file that holds a function and its arguments. The file then gets the
result and the arguments as the call left them, and the line is echoed.
"""

import gc
import sys

gc.disable()  # Under qemu, collecting among torch's objects takes longer than the calls.

import torch  # noqa: E402

for line in sys.stdin:
    function, arguments = torch.load(line.strip(), weights_only=False)
    torch.save((function(*arguments), arguments), line.strip())
    print(line, end="", flush=True)
gc.freeze()  # Or Python would collect at exit.
