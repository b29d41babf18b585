"""Records what the tests compare with PyTorch. Run it from the root of the repository.

The tests read the recorded files, and need no Python.
"""

import json
import math
import random
from pathlib import Path
from typing import Any

import torch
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


def loss_curve(solver_class: Any, clip_norm: float = math.inf, **settings: float) -> list[float]:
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


def main() -> None:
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
