"""Makes calls for another process, which may be of another architecture.

Each line of input names a file that holds a function and its arguments. The file then gets the
result and the arguments as the call left them, and the line is echoed.
"""

import sys

import torch

for line in sys.stdin:
    function, arguments = torch.load(line.strip(), weights_only=False)
    torch.save((function(*arguments), arguments), line.strip())
    print(line, end="", flush=True)
