import torch

import dsa_kernels
from dsa_kernels import reference


def test_normal_scores(topk_backend):
    scores = torch.randn(3, 5000, device=topk_backend.device)
    assert torch.equal(dsa_kernels.topk(scores, 2048), reference.topk(scores, 2048))
