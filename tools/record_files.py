"""Writes the files that the loaders are tested on. Run it from the root of the repository."""

import io
import json
import shutil
import struct
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file, save_model
from torch import nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shortcut if stride > 1 else [])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 4, 3, 1, 1, bias=False), nn.BatchNorm2d(4)
        self.layers = nn.Sequential(Block(4, 4, 1), Block(4, 6, 2))
        self.fc = nn.Linear(6, 5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.fc(self.layers(self.bn1(self.conv1(x)).relu()).mean((2, 3)))


class Llama(nn.Module):
    """One block, with two heads, rotary positions and an embedding that is also the output layer."""

    def __init__(self) -> None:
        super().__init__()
        self.embed_tokens, self.lm_head = nn.Embedding(24, 8), nn.Linear(8, 24, bias=False)
        self.lm_head.weight = self.embed_tokens.weight
        self.norms = nn.ModuleList(nn.RMSNorm(8, 1e-5) for _ in range(3))
        shapes = {name: (8, 8) for name in "qkvo"} | {"gate": (8, 12), "up": (8, 12), "down": (12, 8)}
        self.proj = nn.ModuleDict({name: nn.Linear(*shape, bias=False) for name, shape in shapes.items()})

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        h = self.embed_tokens(tokens)
        q, k, v = (self.proj[name](self.norms[0](h)).unflatten(2, (2, 4)).transpose(1, 2) for name in "qkv")
        angles = torch.outer(torch.arange(tokens.shape[1]), torch.tensor([1, 0.01, 1, 0.01]))
        q, k = (x * angles.cos() + torch.cat([-x[..., 2:], x[..., :2]], -1) * angles.sin() for x in (q, k))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        h = h + self.proj["o"](mixed.transpose(1, 2).flatten(2))
        n = self.norms[1](h)
        h = h + self.proj["down"](functional.silu(self.proj["gate"](n)) * self.proj["up"](n))
        return self.lm_head(self.norms[2](h))


def save_shards(folder: Path, state: dict[str, torch.Tensor], stem: str, suffix: str) -> None:
    folder.mkdir()
    index: dict[str, str] = {}
    for number in 1, 2:
        name, shard = f"{stem}-{number:05}-of-00002{suffix}", dict(list(state.items())[number - 1 :: 2])
        if suffix == ".bin":
            torch.save(shard, folder / name)
        else:
            save_file({key: value.clone() for key, value in shard.items()}, folder / name, {"format": "pt"})
        index |= dict.fromkeys(shard, name)
    total = sum(value.nbytes for value in state.values())
    content = {"metadata": {"total_size": total}, "weight_map": index}
    (folder / f"{stem}{suffix}.index.json").write_text(json.dumps(content, indent=1) + "\n")


def record_model(folder: Path, model: nn.Module, x: torch.Tensor) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
        for _ in range(20):  # which moves the statistics
            model(x)
        result = {"input": x.flatten().tolist(), "output": model.eval()(x).flatten().tolist()}
    (folder / "result.json").write_text(json.dumps(result) + "\n")
    save_model(model, str(folder / "model.safetensors"))
    state = model.state_dict()
    torch.save(state, folder / "model.pt")
    torch.save(state, folder / "legacy.bin", _use_new_zipfile_serialization=False)
    save_shards(folder / "shards", state, "model", ".safetensors")
    save_shards(folder / "bins", state, "pytorch_model", ".bin")


class Command:
    def __reduce__(self) -> tuple[Any, ...]:
        return print, ("this is never run",)


def record_views(folder: Path) -> None:
    base = torch.randn(4, 6)
    tensors = {"whole": base, "turned": base.T, "part": base[1:3, ::2], "rows": base[2:], "scalar": base[3, 3]}
    tensors |= {"repeated": base[:1].expand(3, 6), "empty": base[:0], "parameter": nn.Parameter(base * 2)}
    tensors["channel_last"] = torch.randn(2, 3, 2, 2).to(memory_format=torch.channels_last)
    for name in "float64 float16 bfloat16 int64 int8 bool uint16 float8_e4m3fn float8_e5m2".split():
        tensors[name] = (base.abs() * 9).to(getattr(torch, name)).T
    save_file({f"model.{k}": v.detach().contiguous().clone() for k, v in tensors.items()}, folder / "views.safetensors")
    torch.save({"model": tensors, "epoch": 3, "hook": Command()}, folder / "views.pt")
    torch.save({"model": tensors}, folder / "views-protocol5.pt", pickle_protocol=5)
    torch.save(nn.Linear(2, 2), folder / "module.pt")
    np.savez(folder / "text.npz", w=np.ones(2, np.float32), note="text", objects=np.array([{}]))


def header(descr: str = "'<f4'", order: str = "False", shape: str = "(2, 3)", end: str = "}") -> str:
    return f"{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}{end}"


def npy_headers() -> list[str]:
    names = [name for name in np.sctypeDict if isinstance(name, str)] + list(np.typecodes["All"]) + ["float", "int"]
    names += [kind + size for kind in "fiub" for size in "1248"]
    descrs = [repr(order + name) for name in sorted(set(names)) for order in ("", "<", ">", "|", "=")]
    descrs += [
        '"<f4"',
        "u'<f4'",
        "r'<f4'",
        "'''<f4'''",
        "'<' \"f4\"",
        r"'\x3cf4'",
        r"'\74f\u0034'",
        "('<f4')",
        "('<f4', ())",
    ]
    descrs += ["[('a', '<f4')]", "'<f4", "4"]
    shapes = [
        "()",
        "(6,)",
        "(6 , )",
        "(2,3,)",
        "((2, 3))",
        "((2), (3))",
        "(2L, 3L)",
        "(0x2, 0b11)",
        "(0o2, +3)",
        "(1_2,)",
    ]
    shapes += [
        "(0, 3)",
        "(00, 3)",
        "(-0, 3)",
        "(2, # rows\n3)",
        "(2,\\\n3)",
        "(1, 2, 1, 3)",
        "[2, 3]",
        "(2 3)",
        "(2.0, 3)",
    ]
    shapes += ["(02, 3)", "(2,, 3)", "(2, -3)", "(2, None)"]
    ends = [", }", "}  \n", ",\n}\r\n", "} # 'shape': (6,)", ", 'shape': (3, 2)}", ", 'descr': '<f8'}", "", "} }"]
    return [
        *(header(descr=descr) for descr in descrs),
        *(header(order=order) for order in ("True", "(True)", "1", "true")),
        *(header(shape=shape) for shape in shapes),
        *(header(end=end) for end in ends),
        " \t" + header(),
        "# é\n" + header(),
        f"({header()})",
        "{'shape':(3,2),'fortran_order':True,'des' 'cr':'>i2'}",
        "{'descr': '<f4', 'shape': (2, 3)}",
    ]


def numpy_reads(text: str) -> dict[str, Any]:
    """Returns what numpy makes of a header, in the first version of the format that it takes."""
    for major, length in (3, "<I"), (1, "<H"):
        start = b"\x93NUMPY" + bytes([major, 0]) + struct.pack(length, len(text.encode())) + text.encode()
        try:
            array = np.load(io.BytesIO(start + bytes(range(1, 97))))
        except Exception:
            continue
        if array.dtype.kind not in "fiub" or array.itemsize > 8:
            break
        little = np.ascontiguousarray(array.astype(array.dtype.newbyteorder("<"))).tobytes()
        dtype = "BOOL" if array.dtype.kind == "b" else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        return {"header": text, "major": major, "dtype": dtype, "shape": array.shape, "data": little.hex()}
    return {"header": text, "major": 1}


def record_fp8(path: Path) -> None:
    """Records each pattern's value, and how every number, tie and neighbour of a tie is rounded."""
    tensors: dict[str, torch.Tensor] = {}
    for name, dtype in ("e4m3", torch.float8_e4m3fn), ("e5m2", torch.float8_e5m2):
        values = torch.arange(256, dtype=torch.uint8).view(dtype).float()
        finite = values[:128][values[:128].isfinite()]
        ties = (finite + torch.cat([finite[1:], 2 * finite[-1:] - finite[-2:-1]])) / 2
        far = torch.tensor([1e-45, 1e-30, 1e9, 3e38, torch.inf, torch.nan])
        cases = torch.cat([finite, ties, ties.nextafter(0 * ties), ties.nextafter(2 * ties), far])
        cases = torch.cat([cases, -cases])
        tensors |= {f"{name}.values": values, f"{name}.cases": cases, f"{name}.rounded": cases.to(dtype)}
    path.parent.mkdir(exist_ok=True)
    save_file(tensors, path)


def main() -> None:
    torch.manual_seed(1)
    warnings.simplefilter("ignore")
    record_model(Path("casting/testdata/resnet"), ResNet(), torch.randn(3, 3, 6, 6) + 0.5)
    record_model(Path("casting/testdata/llama"), Llama(), torch.randint(24, (3, 4)))
    folder = Path("internal/formats/testdata")
    record_views(folder)
    lines = (json.dumps(numpy_reads(text)) + "\n" for text in npy_headers())
    (folder / "npy-headers.jsonl").write_text("".join(lines))
    record_fp8(Path("kernels/cpu/testdata/fp8.safetensors"))


if __name__ == "__main__":
    main()
