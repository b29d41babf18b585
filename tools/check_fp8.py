"""Compares a layer that was trained in FP8 with the same recipe in PyTorch.

usage: check_fp8.py FOLDER, into which the tests have written fp8-layer.json.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch


def narrowed(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    factor = torch.tensor(torch.finfo(dtype).max) / x.abs().max()
    return (x * factor).to(dtype).double() / factor


class Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:  # noqa: ANN401
        x, w = narrowed(x, torch.float8_e4m3fn), narrowed(w, torch.float8_e4m3fn)
        ctx.save_for_backward(x, w)
        return (x @ w).float()

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:  # noqa: ANN401
        x, w = ctx.saved_tensors
        grad = narrowed(grads[0], torch.float8_e5m2)
        return (grad @ w.T).float(), (x.T @ grad).float()


def main() -> None:
    ours = json.loads(Path(sys.argv[1], "fp8-layer.json").read_text())
    x = torch.tensor(ours["x"]).reshape(ours["rows"], -1).requires_grad_()
    w = torch.tensor(ours["w"]).reshape(ours["inputs"], -1).requires_grad_()
    y = Linear.apply(x, w)
    dx, dw = torch.autograd.grad(y, (x, w), torch.tensor(ours["upstream"]).reshape_as(y))
    for name, want in {"y": y.detach(), "dx": dx, "dw": dw}.items():
        error = float((torch.tensor(ours[name]) - want.flatten()).double().norm() / want.double().norm())
        print(f"FP8: {name} is off by {error:.1e}")
        assert error < 1e-6, name


if __name__ == "__main__":
    main()
