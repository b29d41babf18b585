"""The five workloads and matmul in eager PyTorch, written as its users would write them.

usage: torch_peer.py SECONDS {cpu,cuda} {fp32,bf16,fp16} {WORKLOAD | matmul M K N FLIPS}

It prints the median seconds a step, and a 0 for the second figure that other jobs have.
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional

Model = tuple[nn.Module, Callable[[], torch.Tensor]]
Step = Callable[[], object]


def mlp() -> Model:
    net = nn.Sequential(nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10))
    x, y = torch.randn(256, 784), torch.randint(10, (256,))
    return net, lambda: functional.cross_entropy(net(x), y)


def convnet() -> Model:
    layers: list[nn.Module] = []
    for cin, cout in (1, 32), (32, 64), (64, 128):
        layers += [nn.Conv2d(cin, cout, 3, padding=1, bias=False), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.2)]
    layers += [nn.Flatten(), nn.Linear(1152, 625, bias=False), nn.ReLU(), nn.Dropout(0.5)]
    net = nn.Sequential(*layers, nn.Linear(625, 10, bias=False))
    x, y = torch.randn(100, 1, 28, 28), torch.randint(10, (100,))
    return net, lambda: functional.cross_entropy(net(x), y)


def lstm() -> Model:
    net = nn.ModuleList([nn.LSTMCell(96, 256), nn.Linear(256, 96, bias=False)])
    xs, ys = functional.one_hot(torch.randint(96, (32, 64)), 96).float(), torch.randint(96, (32, 64))

    def loss() -> torch.Tensor:
        state, total = None, torch.zeros(())
        for x, y in zip(xs, ys, strict=True):
            state = net[0](x, state)
            total = total + functional.cross_entropy(net[1](state[0]), y)
        return total / 32

    return net, loss


def gpt(width: int = 256, batch: int = 8) -> Model:
    blocks = [
        nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0, batch_first=True, norm_first=True) for _ in range(4)
    ]
    embed, head = nn.Linear(96, width, bias=False), nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 96))
    x, y = functional.one_hot(torch.randint(96, (batch, 128)), 96).float(), torch.randint(96, (batch * 128,))
    mask = nn.Transformer.generate_square_subsequent_mask(128)

    def loss() -> torch.Tensor:
        h = embed(x)
        for block in blocks:
            h = block(h, mask, is_causal=True)
        return functional.cross_entropy(head(h).flatten(0, 1), y)

    return nn.ModuleList([embed, *blocks, head]), loss


def decode_step(dtype: torch.dtype) -> Step:
    net = nn.Sequential(*(m for _ in range(8) for m in (nn.Linear(4096, 4096, bias=False), nn.Tanh()))).to(dtype)
    x = torch.randn(1, 4096, dtype=dtype)
    return torch.inference_mode()(lambda: net(x))


def training_step(model: Model, device: str, dtype: torch.dtype) -> Step:
    net, loss_of = model
    adam = torch.optim.Adam(net.parameters(), fused=True)
    scaler = torch.amp.GradScaler(device, enabled=dtype == torch.float16)

    def step() -> None:
        adam.zero_grad()
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            loss = loss_of()
        scaler.scale(loss).backward()
        scaler.step(adam)
        scaler.update()

    return step


def matmul_step(dtype: torch.dtype, m: int, k: int, n: int, flips: str) -> Step:
    a = torch.randn(k, m, dtype=dtype).T if flips[0] == "T" else torch.randn(m, k, dtype=dtype)
    b = torch.randn(n, k, dtype=dtype).T if flips[1] == "T" else torch.randn(k, n, dtype=dtype)
    c = torch.empty(m, n, dtype=dtype)
    return lambda: torch.mm(a, b, out=c)


def main() -> None:
    seconds, device, precision, name, *shape = sys.argv[1:]
    if device != "cpu":
        torch.set_default_device(device)
    dtype = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]
    if name == "matmul":
        step = matmul_step(dtype, int(shape[0]), int(shape[1]), int(shape[2]), shape[3])
    elif name == "decode":
        step = decode_step(dtype)
    else:
        models: dict[str, Callable[[], Model]] = {"mlp": mlp, "convnet": convnet, "lstm": lstm, "gpt": gpt}
        step = training_step(gpt(1024, 32) if name == "widegpt" else models[name](), device, dtype)
    times: list[float] = []
    while len(times) < 5 or sum(times[2:]) < float(seconds):
        start = time.perf_counter()
        step()
        if device != "cpu":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    print(statistics.median(times[2:]), 0)


if __name__ == "__main__":
    main()
