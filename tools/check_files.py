"""Checks that Python's safetensors and PyTorch load what this module writes.

usage: check_files.py AMPCONVERT, from the root of the repository.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file


def raw(tensor: torch.Tensor) -> tuple[torch.dtype, torch.Size, list[int]]:
    return tensor.dtype, tensor.shape, tensor.flatten().view(torch.uint8).tolist()


def main() -> None:
    data = Path("cmd/ampconvert/testdata")
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.safetensors")
        for to in "bf16", "fp16", "fp32":
            command = [sys.argv[1], "-to", to, "-keep", "*.norm", str(data / "mixed.safetensors"), str(out)]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            got, want = load_file(out), load_file(data / f"mixed-{to}.safetensors")
            assert {k: raw(v) for k, v in got.items()} == {k: raw(v) for k, v in want.items()}, to
    assert load_file("ampgorgonia/testdata/checkpoint-v1.safetensors")["amp/adam/0/mean/w"].shape == (6, 4)
    assert load_file("casting/testdata/model-v1.safetensors")["w0"].dtype == torch.float16
    assert load_file("casting/testdata/llama-v2.safetensors")["embed_tokens.weight"].dtype == torch.float8_e4m3fn


if __name__ == "__main__":
    main()
