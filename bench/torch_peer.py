"""The workloads, the random layers and matmul in PyTorch, written as its users would write them.

usage: torch_peer.py SECONDS {cpu,compiled,cuda,onnx} {fp32,bf16,fp16} WHAT
where WHAT is: WORKLOAD | layers NAME... | matmul M K N FLIPS | ranks WORKLOAD N [STAGE]

It prints the median seconds a step, and a 0 for the second figure that other jobs have. Of layers it
prints only the seconds.
"""

import importlib
import io
import itertools
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn import functional

Model = tuple[nn.Module, Callable[[], torch.Tensor]]
Served = tuple[nn.Module, torch.Tensor]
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


def normed_conv(cin: int, cout: int, window: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    conv = nn.Conv2d(cin, cout, window, stride, window // 2 * dilation, dilation, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(cout))


def images(net: nn.Module, batch: int, side: int) -> torch.Tensor:
    """Returns a batch for net, and gives both the layout in which convolutions are fastest."""
    for weight in net.parameters():
        if weight.dim() == 4:
            weight.data = weight.data.to(memory_format=torch.channels_last)
    return torch.randn(batch, 3, side, side).to(memory_format=torch.channels_last)


class Residual(nn.Module):
    def __init__(self, cin: int, cout: int) -> None:
        super().__init__()
        halves = cin != cout
        self.path = nn.Sequential(normed_conv(cin, cout, 3, 2 if halves else 1), nn.ReLU(), normed_conv(cout, cout, 3))
        self.bypass = normed_conv(cin, cout, 1, 2) if halves else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.path(x) + self.bypass(x))


def resnet() -> Model:
    blocks = itertools.starmap(Residual, itertools.pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512]))
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)
    net = nn.Sequential(normed_conv(3, 64, 3), nn.ReLU(), *blocks, *head)
    x, y = images(net, 32, 32), torch.randint(10, (32,))
    return net, lambda: functional.cross_entropy(net(x), y)


def unet() -> Model:
    def level(cin: int, cout: int) -> nn.Module:
        convs = (nn.Conv2d(channels, cout, 3, padding=1, bias=False) for channels in (cin, cout))
        return nn.Sequential(*(module for conv in convs for module in (conv, nn.ReLU())))

    down, up = [level(3, 16), level(16, 32)], [level(96, 32), level(48, 16)]
    bottom, head = level(32, 64), nn.Conv2d(16, 1, 1, bias=False)
    net = nn.ModuleList([*down, bottom, *up, head])
    x, y = images(net, 2, 128), torch.randn(2, 1, 128, 128)

    def loss() -> torch.Tensor:
        h, skips = x, []
        for module in down:
            skips.append(module(h))
            h = functional.max_pool2d(skips[-1], 2)
        h = bottom(h)
        for module in up:
            h = module(torch.cat([functional.interpolate(h, scale_factor=2), skips.pop()], 1))
        return functional.mse_loss(head(h).float(), y)

    return net, loss


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int, causal: bool, bias: bool = True) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.project: nn.Module = nn.Linear(width, 3 * width, bias)
        self.mix: nn.Module = nn.Linear(width, width, bias)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, tokens, width = x.shape
        q, k, v = self.project(x).view(batch, tokens, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        heads = functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        return self.mix(heads.transpose(1, 2).reshape(batch, tokens, width))


class GatedBlock(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList([nn.RMSNorm(width), nn.RMSNorm(width)])
        self.attention = SelfAttention(width, 8, causal=True, bias=False)
        self.widen, self.narrow = nn.Linear(width, 2 * hidden, bias=False), nn.Linear(hidden, width, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attention(self.norms[0](x))
        gate, value = self.widen(self.norms[1](x)).chunk(2, -1)
        return x + self.narrow(functional.silu(gate) * value)


def llama() -> Model:
    table = nn.Embedding(16384, 512)
    nn.init.normal_(table.weight, std=512**-0.5)
    net = nn.Sequential(table, GatedBlock(512, 1408), GatedBlock(512, 1408), nn.RMSNorm(512))
    x, y = torch.randint(16384, (1, 2048)), torch.randint(16384, (2048,))
    return net, lambda: functional.cross_entropy(net(x)[0] @ table.weight.T, y)


class Sine(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.sin()


def siren() -> Model:
    layers = (module for cin in (2, 128, 128, 128) for module in (nn.Linear(cin, 128), Sine()))
    net = nn.Sequential(*layers, nn.Linear(128, 3))
    x, y = torch.randn(8192, 2), torch.randn(8192, 3)
    return net, lambda: ((net(x) - y) ** 2).mean()


def decode(rows: int = 1) -> Served:
    net = nn.Sequential(*(m for _ in range(8) for m in (nn.Linear(4096, 4096, bias=False), nn.Tanh())))
    return net, torch.randn(rows, 4096)


class EncoderBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.attention = SelfAttention(width, 12, causal=False)
        self.dense = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.norms[0](x + self.attention(x))
        return self.norms[1](x + self.dense(x))


def encoder() -> Served:
    return nn.Sequential(*(EncoderBlock(768) for _ in range(12))), torch.randn(1, 128, 768)


def separable(channels: int, window: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(channels, channels, window, stride, window // 2, groups=channels, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(channels), nn.ReLU())


class InvertedResidual(nn.Module):
    def __init__(self, cin: int, cout: int) -> None:
        super().__init__()
        self.adds, wide = cin == cout, 4 * cin
        depthwise = separable(wide, 3, 1 if self.adds else 2)
        self.path = nn.Sequential(normed_conv(cin, wide, 1), nn.ReLU(), depthwise, normed_conv(wide, cout, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.path(x) + x if self.adds else self.path(x)


def mobilenet() -> Model:
    blocks = itertools.starmap(InvertedResidual, itertools.pairwise([32, 32, 48, 48, 96, 96, 96]))
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(96, 100)
    net = nn.Sequential(normed_conv(3, 32, 3, 2), nn.ReLU(), *blocks, *head)
    x, y = images(net, 16, 64), torch.randint(100, (16,))
    return net, lambda: functional.cross_entropy(net(x), y)


def diffusion() -> Model:
    def conv(cout: int) -> nn.Module:
        return nn.Sequential(nn.GroupNorm(8, 64), nn.SiLU(), nn.Conv2d(64, cout, 3, padding=1, bias=False))

    stem, head = nn.Conv2d(3, 64, 3, padding=1, bias=False), conv(3)
    blocks = [(conv(64), nn.Linear(128, 64), conv(64)) for _ in range(4)]
    net = nn.ModuleList([stem, *itertools.chain(*blocks), head])
    x, times, y = images(net, 16, 32), torch.randn(16, 128), torch.randn(16, 3, 32, 32)

    def loss() -> torch.Tensor:
        h = stem(x)
        for first, timed, second in blocks:
            h = h + second(first(h) + timed(times)[:, :, None, None])
        return functional.mse_loss(head(h).float(), y)

    return net, loss


class FoldedResidual(nn.Module):
    def __init__(self, cin: int, cout: int) -> None:
        super().__init__()
        stride = 1 if cin == cout else 2
        self.path = nn.Sequential(nn.Conv2d(cin, cout, 3, stride, 1), nn.ReLU(True), nn.Conv2d(cout, cout, 3, 1, 1))
        self.bypass = nn.Identity() if cin == cout else nn.Conv2d(cin, cout, 1, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.path(x) + self.bypass(x))


def classify() -> Served:
    stem = nn.Conv2d(3, 64, 7, 2, 3), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
    blocks = itertools.starmap(FoldedResidual, itertools.pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512]))
    net = nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))
    return net, images(net, 1, 224)


class Adapted(nn.Module):
    def __init__(self, cin: int, cout: int) -> None:
        super().__init__()
        self.base = nn.Linear(cin, cout, bias=False).requires_grad_(False)
        self.low = nn.Sequential(nn.Linear(cin, 8, bias=False), nn.Linear(8, cout, bias=False))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if torch.is_autocast_enabled("cpu") and self.base.weight.dtype == torch.float32:
            self.base.to(torch.get_autocast_dtype("cpu"))  # users keep frozen weights in half precision
        return self.base(x) + self.low(x)


def lora() -> Model:
    blocks: list[nn.Module] = []
    for _ in range(4):
        attention = SelfAttention(768, 12, causal=True, bias=False)
        attention.project, attention.mix = Adapted(768, 3 * 768), Adapted(768, 768)
        dense = Adapted(768, 3072), nn.GELU("tanh"), Adapted(3072, 768)
        blocks += [nn.Sequential(nn.RMSNorm(768), attention), nn.Sequential(nn.RMSNorm(768), *dense)]
    head = nn.Sequential(nn.RMSNorm(768), nn.Linear(768, 1000, bias=False).requires_grad_(False))
    x, y = torch.randn(1, 256, 768), torch.randint(1000, (256,))

    def loss() -> torch.Tensor:
        h = x
        for block in blocks:
            h = h + block(h)
        return functional.cross_entropy(head(h)[0], y)

    return nn.ModuleList([*blocks, head]), loss


def word2vec(batch: int = 4096, others: int = 6, words: int = 50_000, width: int = 128) -> Model:
    contexts, centres = nn.Embedding(words, width), nn.Embedding(words, width)
    around, middle = torch.randint(words, (batch, others)), torch.randint(words, (batch,))
    signs = torch.randn(batch, others)

    def loss() -> torch.Tensor:
        scores = torch.bmm(contexts(around), centres(middle).unsqueeze(2)).squeeze(2)
        return functional.softplus(scores * signs).mean()

    return nn.ModuleList([contexts, centres]), loss


class CachedBlock(nn.Module):
    cache: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList([nn.RMSNorm(576), nn.RMSNorm(576)])
        self.project, self.mix = nn.Linear(576, 960, bias=False), nn.Linear(576, 576, bias=False)
        self.widen, self.narrow = nn.Linear(576, 3072, bias=False), nn.Linear(1536, 576, bias=False)
        self.register_buffer("cache", torch.randn(2, 1, 3, 1025, 64))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, kv = self.project(self.norms[0](x)).split([576, 384], -1)
        self.cache[:, 0, :, -1] = kv.view(2, 3, 64)
        heads = functional.scaled_dot_product_attention(q.view(1, 3, 3, 64), self.cache[0], self.cache[1])
        x = x + self.mix(heads.reshape(1, 576))
        gate, value = self.widen(self.norms[1](x)).chunk(2, -1)
        return x + self.narrow(functional.silu(gate) * value)


def token() -> Served:
    net = nn.Sequential(*(CachedBlock() for _ in range(30)), nn.RMSNorm(576), nn.Linear(576, 49152, bias=False))
    return net, torch.randn(1, 576)


def layer(kind: str, sizes: list[int]) -> Served:
    """Builds what RandomLayers names, in internal/workloads."""
    net: nn.Module
    if kind == "conv":
        batch, cin, side, cout, window, stride, dilation = sizes
        stem = nn.Conv2d(3, cin, 1, bias=False)
        net = nn.Sequential(stem, nn.ReLU(), normed_conv(cin, cout, window, stride, dilation), nn.ReLU())
        return net, images(net, batch, side)
    if kind == "depthwise":
        batch, channels, side, window, stride = sizes
        net = nn.Sequential(nn.Conv2d(3, channels, 1, bias=False), nn.ReLU(), separable(channels, window, stride))
        return net, images(net, batch, side)
    if kind == "groupnorm":
        batch, groups, per_group, side = sizes
        channels = groups * per_group
        net = nn.Sequential(nn.Conv2d(3, channels, 1, bias=False), nn.ReLU(), nn.GroupNorm(groups, channels), nn.SiLU())
        return net, images(net, batch, side)
    if kind == "attention":
        batch, heads, tokens, head_width, causal = sizes
        width = heads * head_width
        return SelfAttention(width, heads, causal == 1), torch.randn(batch, tokens, width)
    rows, cin, hidden, cout = sizes
    return nn.Sequential(nn.Linear(cin, hidden), nn.ReLU(), nn.Linear(hidden, cout)), torch.randn(rows, cin)


def layer_step(name: str, device: str, dtype: torch.dtype) -> Step:
    kind, _, listed = name.partition(":")
    sizes = [int(size) for size in listed.split(",")]
    if kind == "lookup":
        return training_step(word2vec(*sizes), device, dtype, compiled=False)
    net, x = layer(kind, sizes)
    if kind == "frozen":
        return inference_step((net, x), dtype, compiled=False)
    return training_step((net, lambda: net(x).square().mean()), device, dtype, compiled=False)


def inference_step(served: Served, dtype: torch.dtype, compiled: bool) -> Step:
    net, x = served[0].to(dtype).eval(), served[1].to(dtype)
    if compiled:
        frozen = torch.compile(net, options={"freezing": True})
        return torch.no_grad()(lambda: frozen(x))
    return torch.inference_mode()(lambda: net(x))


def onnx_step(served: Served) -> Step:
    onnxruntime = importlib.import_module("onnxruntime")  # which only this needs
    net, x = served[0].eval(), served[1].contiguous()
    exported = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(net, (x,), exported, input_names=["x"], opset_version=20, dynamo=False)  # type: ignore[arg-type]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session, inputs = onnxruntime.InferenceSession(exported.getvalue(), options), {"x": x.numpy()}
    return lambda: session.run(None, inputs)


def training_step(model: Model, device: str, dtype: torch.dtype, compiled: bool) -> Step:
    net, loss_of = model
    if compiled:
        loss_of = torch.compile(loss_of)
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


TRAINED: dict[str, Callable[[], Model]] = {
    **{build.__name__: build for build in (mlp, convnet, lstm, gpt, resnet, unet, llama, siren)},
    **{build.__name__: build for build in (mobilenet, diffusion, lora, word2vec)},
    "widegpt": lambda: gpt(1024, 32),
}
SERVED: dict[str, Callable[[], Served]] = {
    **{build.__name__: build for build in (decode, encoder, classify, token)},
    "decode8": lambda: decode(8),
}


def median_time(step: Step, seconds: float, device: str) -> float:
    times: list[float] = []
    while len(times) < 5 or sum(times[2:]) < seconds:
        start = time.perf_counter()
        step()
        if device != "cpu":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:])


class Loss(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.net, self.loss_of = model

    def forward(self, _: None) -> torch.Tensor:
        return self.loss_of()


def shard(net: nn.Module, size: int, stage: int) -> None:
    """FSDP, with a unit for each block. At stage 2 the weights stay whole between the two passes."""
    mesh = init_device_mesh("cpu", (size,))
    blocks = [block for block in net.modules() if isinstance(block, nn.TransformerEncoderLayer)]
    for unit in [*blocks, net]:
        fully_shard(unit, mesh=mesh, reshard_after_forward=stage == 3)


def train_rank(rank: int, size: int, stage: int, folder: str, name: str, dtype: torch.dtype) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{folder}/ranks", rank=rank, world_size=size)
    net: nn.Module = Loss(TRAINED[name]())
    if stage > 1:
        shard(net, size, stage)
    elif size > 1:
        net = nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True)
    # With no least time, every rank takes as many steps.
    seconds = median_time(training_step((net, lambda: net(None)), "cpu", dtype, compiled=False), 0, "cpu")
    if rank == 0:
        print(seconds, 0, flush=True)
    torch.distributed.barrier()
    os._exit(0)  # gloo sometimes hangs when it is shut down


def main() -> None:
    seconds, mode, precision, name, *rest = sys.argv[1:]
    device, compiled = "cuda" if mode == "cuda" else "cpu", mode == "compiled"
    if device != "cpu":
        torch.set_default_device(device)
    dtype = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]
    if name == "layers":
        for layer_name in rest:
            print(median_time(layer_step(layer_name, device, dtype), float(seconds) / 5, device))
        return
    if name == "ranks":
        with tempfile.TemporaryDirectory() as folder:
            size, stage = int(rest[1]), int(rest[2]) if rest[2:] else 1
            torch.multiprocessing.start_processes(
                train_rank, (size, stage, folder, rest[0], dtype), size, start_method="fork"
            )
        return
    if name == "matmul":
        step = matmul_step(dtype, int(rest[0]), int(rest[1]), int(rest[2]), rest[3])
    elif mode == "onnx":
        step = onnx_step(SERVED[name]())
    elif name in SERVED:
        step = inference_step(SERVED[name](), dtype, compiled)
    else:
        step = training_step(TRAINED[name](), device, dtype, compiled)
    print(median_time(step, float(seconds), device), 0)


if __name__ == "__main__":
    main()
