"""Records the errors of PyTorch's autocast on the models of internal/accuracy.

go test ./internal/accuracy -listings "$PWD/listings.json"
python tools/record_autocast.py listings.json > internal/accuracy/testdata/autocast.json
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

OPS: dict[str, Callable[..., torch.Tensor]] = {
    "softmax": lambda x: torch.softmax(x, -1),
    "softplus": functional.softplus,
    "transpose": lambda x: x.T,
    "rowmean": lambda x: x.mean(1, keepdim=True),
    "maxpool": lambda x: functional.max_pool2d(x, 2),
    "derivative": lambda y, x: torch.autograd.grad(y.sum(), x, create_graph=True)[0],
    "columns": lambda x, start, end: x[:, start:end],
    "beside": lambda x, y: torch.cat([x, y], 1),
    "reshape": lambda x, *shape: x.reshape(shape),
    "conv": lambda x, kernel: functional.conv2d(x, kernel, padding=1),
}


def compute(listing: dict[str, Any], dtype: torch.dtype) -> list[torch.Tensor]:
    """Returns the output, and then the gradient of each parameter."""
    exact = dtype == torch.float64
    values: list[Any] = []
    params = []
    # With the cache, the gradient of a weight that many steps use would be summed in half precision.
    with torch.autocast("cpu", dtype=None if exact else dtype, enabled=not exact, cache_enabled=False):
        for line in listing["lines"]:
            op = line["op"]
            if op == "number":
                values.append(torch.tensor(line["data"][0], dtype=torch.float32).item())
            elif op in ("input", "param"):
                data = torch.tensor(line["data"], dtype=torch.float32).reshape(line["ints"])
                values.append(data.to(dtype if exact else torch.float32).requires_grad_())
                if op == "param":
                    params.append(values[-1])
            else:
                function = OPS.get(op) or getattr(torch, op)
                values.append(function(*[values[i] for i in line["args"]], *(line["ints"] or [])))
    scale = listing["scale"] if dtype == torch.float16 else 1
    grads = torch.autograd.grad(values[listing["cost"]] * scale, params)
    return [values[listing["out"]].detach().double().flatten(), *(g.double().flatten() / scale for g in grads)]


def record(listing: dict[str, Any]) -> dict[str, Any]:
    exact = compute(listing, torch.float64)
    errors = {}
    for name, dtype in (("BF16", torch.bfloat16), ("F16", torch.float16)):
        each = torch.stack([(x - y).norm() / y.norm() for x, y in zip(compute(listing, dtype), exact, strict=True)])
        errors[name] = [each[0].item(), each[1:].square().mean().sqrt().item()]
    checks = [(x * torch.arange(1, len(x) + 1, dtype=torch.float64).sin()).sum().item() for x in exact]
    return {"Checks": checks, "Errors": errors}


if __name__ == "__main__":
    listings = json.loads(Path(sys.argv[1]).read_text())
    print(json.dumps({name: record(listing) for name, listing in listings.items()}, allow_nan=False))
