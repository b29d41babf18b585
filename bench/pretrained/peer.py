"""What transformers, timm and ONNX Runtime give for the pretrained models, and how fast.

usage: peer.py accuracy FOLDER SHARE | peer.py speed | peer.py tuned MODEL PROMPT TOKENS

The first writes inputs and fp32 outputs to the folder, for that share of the full samples. Each prints JSON.
"""

import copy
import gzip
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import nn
from transformers.pytorch_utils import Conv1D

EXAMPLES = Path(__file__).parents[2] / "examples/internal"
GPT2, MINILM, RESNET = "distilbert/distilgpt2", "sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"
PROMPTS = ["The colours of a rainbow", "It's 1704.  Newton wrote:\n\n“Light — naïvely speaking — is"]
ODD = "soft\xadware \u200eblue\u2028sky\ue000 \ufeff東京 한국어 Ünï\x0bcode $5+3"
HALF = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp8": torch.bfloat16}


def with_fp8_weights(model: nn.Module) -> nn.Module:
    """Rounds the weights of products to E4M3, with a scale for each output channel and no offset."""
    model = copy.deepcopy(model)
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | Conv1D):
            inputs = [0] if isinstance(layer, Conv1D) else list(range(1, layer.weight.dim()))
            scale = layer.weight.abs().amax(inputs, keepdim=True).clamp_min(1e-30) / 448
            layer.weight.copy_((layer.weight / scale).to(torch.float8_e4m3fn).float() * scale)
    return model


def in_each_precision(
    model: nn.Module, share: float, run: Callable[[nn.Module], torch.Tensor]
) -> dict[str, torch.Tensor]:
    """A part of the samples gets only fp32, since half precision is slow on many CPUs."""
    results = {"fp32": run(model)}
    for name, dtype in HALF.items() if share == 1 else ():
        rounded = with_fp8_weights(model) if name == "fp8" else model
        with torch.autocast("cpu", dtype):
            results[name] = run(rounded).float()
    return results


def save(folder: Path, name: str, tensor: torch.Tensor) -> None:
    tensor.float().contiguous().numpy().tofile(folder / name)


def greedy(model: nn.Module, ids: torch.Tensor, tokens: int) -> torch.Tensor:
    generate: Any = model.generate
    return generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=tokens)[0]


def continued(name: str, prompt: str, tokens: int) -> str:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    return tokenizer.decode(greedy(model, tokenizer(prompt, return_tensors="pt").input_ids, tokens))


def gpt2_accuracy(folder: Path, paragraphs: list[str], share: float) -> dict[str, Any]:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(GPT2)
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2)
    text = "\n\n".join(paragraphs[:100])
    ids = tokenizer(text).input_ids
    windows = torch.tensor(ids[: 512 * max(1, int(8 * share))]).view(-1, 1, 512)
    losses = in_each_precision(model, share, lambda m: torch.stack([m(x, labels=x).loss for x in windows]))
    save(folder, "logits", model(windows[0, :, :37]).logits)
    return {
        "text": text,
        "ids": ids,
        "windows": windows[:, 0].tolist(),
        "figures": {name: loss.mean().exp().item() for name, loss in losses.items()},
        "continued": {prompt: continued(GPT2, prompt, 80) for prompt in PROMPTS},
    }


def minilm_accuracy(folder: Path, paragraphs: list[str], share: float) -> dict[str, Any]:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MINILM)
    sentences = [*PROMPTS, ODD] + [s for s in ". ".join(paragraphs).split(". ") if len(s) < 400][: int(256 * share) - 3]

    def embed(model: nn.Module) -> torch.Tensor:
        batches = [
            tokenizer(sentences[i : i + 16], padding=True, return_tensors="pt") for i in range(0, len(sentences), 16)
        ]
        sums = [(model(**x).last_hidden_state.float() * x.attention_mask[..., None]).sum(1) for x in batches]
        return nn.functional.normalize(torch.cat(sums))

    results = in_each_precision(transformers.AutoModel.from_pretrained(MINILM), share, embed)
    save(folder, "embeddings", results["fp32"])
    return {
        "sentences": sentences,
        "windows": tokenizer(sentences).input_ids,
        "figures": {name: (x.double() * results["fp32"]).sum(1).min().item() for name, x in results.items()},
    }


def resnet_accuracy(folder: Path, share: float) -> dict[str, Any]:
    """The images are Fashion-MNIST's, three to a picture as its colours, and enlarged."""
    count = int(128 * share)
    data = gzip.decompress((EXAMPLES / "fashion/data/t10k-images-idx3-ubyte.gz").read_bytes())
    small = torch.tensor(np.frombuffer(data, np.uint8, 3 * count * 28 * 28, 16)).view(count, 3, 28, 28) / 255
    images = (nn.functional.interpolate(small, (176, 203), mode="bilinear") - 0.45) / 0.225
    results = in_each_precision(timm.create_model(RESNET, pretrained=True).eval(), share, lambda m: m(images))
    save(folder, "images", images)
    save(folder, "classes", results["fp32"])
    top = results["fp32"].argmax(1)
    return {"figures": {name: (x.argmax(1) == top).float().mean().item() for name, x in results.items()}}


def accuracy(folder: Path, share: float) -> dict[str, Any]:
    text = (EXAMPLES / "text/opticks.txt").read_text()
    paragraphs = [" ".join(p.split()) for p in text.split("\n\n") if len(p) > 300]
    return {
        "gpt2": gpt2_accuracy(folder, paragraphs, share),
        "minilm": minilm_accuracy(folder, paragraphs, share),
        "resnet": resnet_accuracy(folder, share),
    }


def median_seconds(run: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < 0.5:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def speed() -> dict[str, float]:
    seconds = {}
    for name, dtype in {"fp32": torch.float32, "bf16": torch.bfloat16}.items():
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(GPT2, dtype=dtype)
        model.generation_config.min_new_tokens = 96
        seconds[name] = median_seconds(lambda model=model: greedy(model, torch.arange(32)[None], 96))  # type: ignore[misc]
    session = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    for rows, tokens in [(1, 16), (1, 128), (32, 48)]:
        ones = np.ones((rows, tokens), np.int64)
        inputs = {"input_ids": ones, "attention_mask": ones, "token_type_ids": 0 * ones}
        seconds[f"{rows}×{tokens}"] = median_seconds(lambda inputs=inputs: session.run(None, inputs))  # type: ignore[misc]
    return seconds


def main() -> None:
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    match sys.argv[1:]:
        case ["accuracy", folder, share]:
            print(json.dumps(accuracy(Path(folder), float(share))))
        case ["speed"]:
            print(json.dumps(speed()))
        case ["tuned", model, prompt, tokens]:
            print(continued(model, prompt, int(tokens)))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
