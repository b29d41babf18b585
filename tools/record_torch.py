"""Records what the tests compare with PyTorch. Run it from the root of the repository.

The tests read the recorded files, and need no Python.
"""

import json
import math
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch.nn import functional


def write(path: str, content: dict[str, Any]) -> None:
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps({"torch": torch.__version__, **content}) + "\n")


def scaler_trace(initial: float, growth: float, backoff: float, interval: int, overflows: float) -> dict[str, Any]:
    rng = random.Random(interval)
    scaler = torch.amp.GradScaler("cpu", initial, growth, backoff, interval)
    weight = torch.zeros(1, requires_grad=True)
    solver = torch.optim.SGD([weight], lr=0.0)
    finite, changes, scale = "", [], initial
    for step in range(max(300, 3 * interval)):
        clean = rng.random() >= overflows
        solver.zero_grad()
        scaler.scale(weight.sum() * (1e-30 if clean else math.inf)).backward()
        scaler.step(solver)
        scaler.update()
        finite += str(int(clean))
        if scaler.get_scale() != scale:
            scale = scaler.get_scale()
            changes.append({"step": step, "scale": scale})
    settings = {"initial": initial, "growth": growth, "backoff": backoff, "interval": interval}
    return {**settings, "finite": finite, "changes": changes}


def wave(rows: int, cols: int, phase: float) -> torch.Tensor:
    """Numbers that the Go test can make too."""
    index = torch.arange(rows * cols, dtype=torch.float64)
    return torch.sin(index * index * 0.37 + phase).float().reshape(rows, cols)


def loss_curve(
    solver_class: Callable[..., torch.optim.Optimizer], clip_norm: float = math.inf, **settings: float
) -> list[float]:
    x, labels = wave(32, 20, 0), torch.arange(32) % 5
    params = [wave(20, 24, 1) / 4, wave(1, 24, 2) / 4, wave(24, 5, 3) / 4]
    solver = solver_class([p.requires_grad_() for p in params], lr=0.01, **settings)
    losses = []
    for _ in range(60):
        solver.zero_grad()
        loss = functional.cross_entropy(torch.relu(x @ params[0] + params[1]) @ params[2], labels)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(params, clip_norm)
        solver.step()
        losses.append(loss.item())
    return losses


def converted(tensors: dict[str, torch.Tensor], dtype: torch.dtype) -> dict[str, torch.Tensor]:
    floats = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
    return {k: v.to(dtype) if v.dtype in floats and not k.endswith(".norm") else v for k, v in tensors.items()}


def converter_fixtures(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    ties = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11, 2**-25, 3 * 2**-25, 1e-40, -0.0, -math.inf, 65519]
    mixed = {
        "wide": wave(8, 9, 0) * torch.logspace(-9, 4, 9),
        "ties": torch.tensor(ties),
        "near ties": torch.tensor(ties, dtype=torch.float64) * (1 + 2**-40),
        "half": wave(2, 3, 1).half(),
        "brain": wave(2, 3, 2).bfloat16(),
        "layer/0.norm": wave(1, 3, 3),
        "scalar": torch.tensor(math.pi),
        "empty": torch.zeros(0, 3),
        "counts": torch.tensor([2**40 + 1, -2]),
        "flags": torch.tensor([True, False, True]),
        "eight": wave(1, 5, 4).to(torch.float8_e4m3fn),
    }
    save_file(mixed, folder / "mixed.safetensors", {"note": "größe"})
    for name, dtype in ("bf16", torch.bfloat16), ("fp16", torch.float16), ("fp32", torch.float32):
        save_file(converted(mixed, dtype), folder / f"mixed-{name}.safetensors", {"note": "größe"})

    plain = {name: mixed[name] for name in ("wide", "half", "scalar", "empty", "counts", "flags")}
    plain |= {"fortran": wave(6, 4, 5).reshape(2, 3, 4).double(), "big-endian": wave(2, 2, 6)}
    arrays: dict[str, Any] = {name: tensor.numpy() for name, tensor in plain.items()}
    arrays |= {"fortran": np.asfortranarray(arrays["fortran"]), "big-endian": arrays["big-endian"].astype(">f4")}
    np.savez(folder / "arrays.npz", **arrays)
    np.savez_compressed(folder / "compressed.npz", **arrays)
    np.save(folder / "fortran.npy", arrays["fortran"])
    save_file(converted(plain, torch.bfloat16), folder / "arrays-bf16.safetensors")


def main() -> None:
    converter_fixtures(Path("cmd/ampconvert/testdata"))
    traces = [
        scaler_trace(65536, 2, 0.5, 2000, 0.0005),
        scaler_trace(65536, 2, 0.5, 5, 0.1),
        scaler_trace(1000, 1.7, 0.3, 3, 0.1),
        scaler_trace(2.0**120, 4, 0.25, 2, 0.02),
    ]
    write("scaler/testdata/gradscaler.json", {"traces": traces})
    curves = {
        "adam": loss_curve(torch.optim.Adam),
        "adamL2": loss_curve(torch.optim.Adam, weight_decay=0.05),
        "adamW": loss_curve(torch.optim.AdamW, weight_decay=0.5),
        "clipNorm": loss_curve(torch.optim.Adam, clip_norm=0.1),
    }
    write("ampgorgonia/testdata/curves.json", {"curves": curves})


if __name__ == "__main__":
    main()
