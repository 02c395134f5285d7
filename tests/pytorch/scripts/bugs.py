"""Bugs that PyTorch's pool and streams hide: bugs.py CASE [fix]"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def add_one(x, y, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i, mask=i < n) + 1, mask=i < n)


def past_the_tensor(fix):
    x, y = (torch.ones(100, device="cuda") for _ in range(2))
    add_one[(1,)](x, y, 100 if fix else 101, BLOCK=128)


def empty_is_summed(fix):
    torch.ones(1000, device="cuda")  # leaves the pool a block that has been written
    x = (torch.zeros if fix else torch.empty)(1000, device="cuda")
    print(x.sum().item())


def side_stream(fix):
    x, side = torch.ones(1000, device="cuda"), torch.cuda.Stream()
    if fix:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        x.mul_(2)
    torch.cuda.synchronize()


def training(_):
    model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.LayerNorm(64), torch.nn.GELU())
    optimizer = torch.optim.AdamW(model.cuda().parameters())
    x = torch.randn(16, 32, device="cuda")
    model(x).square().mean().backward()
    optimizer.step()

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = (x + 1) * 2
    graph.replay()
    torch.testing.assert_close(y.cpu(), (x.cpu() + 1) * 2)


globals()[sys.argv[1]](len(sys.argv) > 2)
