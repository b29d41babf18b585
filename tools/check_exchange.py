"""Gives PyTorch and ONNX Runtime the files that the tests have left, and compares their outputs with ours.

usage: check_exchange.py FOLDER, after the tests have run with AMP_EXCHANGE=FOLDER.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
import torch
from record_files import Llama, ResNet
from safetensors.numpy import load_file as load_arrays
from safetensors.torch import load_file

# The relative error of one rounding. That of fp32 allows for sums and functions.
ROUNDING = {"fp32": 2.0**-19, "fp16": 2.0**-11, "e4m3": 2.0**-11, "bf16": 2.0**-8}

# The ops that some of the models must have.
LAYERS = {
    "convnet": {"Conv", "MaxPool"},
    "resnet": {"Conv", "BatchNormalization"},
    "gpt": {"Softmax"},
    "layers": {"Conv", "MaxPool", "AveragePool", "GlobalAveragePool", "BatchNormalization", "LayerNormalization"},
}


def largest(array: np.ndarray) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def share_of_bound(got: np.ndarray, ours: np.ndarray, fp32: np.ndarray, precision: str) -> float:
    """A runtime may round less often than we do, so it may be anywhere near our result or that in fp32."""
    got, ours, fp32 = (x.astype(np.float64).ravel() for x in (got, ours, fp32))
    targets = [ours] if precision == "e4m3" else [ours, fp32]
    same = [(got == x) | (np.isnan(got) & np.isnan(x)) for x in targets]
    off = np.where(np.any(same, axis=0), 0, np.min([np.abs(got - x) for x in targets], axis=0))
    lost = largest(ours - fp32) / (8 if precision == "e4m3" else 1)
    return float(np.nan_to_num(off.max(), nan=np.inf)) / (lost + 8 * ROUNDING[precision] * max(largest(fp32), 0.1))


def check_onnx(path: Path) -> float:
    name, precision = path.stem.rsplit(".", 1)
    onnx.checker.check_model(path, full_check=True)
    graph = onnx.shape_inference.infer_shapes(onnx.load(path, load_external_data=False)).graph
    ops = {node.op_type for node in graph.node}
    if (name, precision) == ("resnet", "fp16"):
        types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
        assert {types[node.output[0]] for node in graph.node if node.op_type == "Conv"} == {onnx.TensorProto.FLOAT16}
    assert ops >= LAYERS.get(name.split("-")[0], set()), ops
    values = load_arrays(path.with_suffix(".values"))
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    shapes = [port.shape for port in session.get_inputs()]
    inputs = [values[f"input{i}"] if shape else values[f"input{i}"].reshape(()) for i, shape in enumerate(shapes)]
    outputs = session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)})
    shares = []
    for i, got in enumerate(outputs):
        ours = values[f"output{i}"]
        assert got.dtype == ours.dtype and got.squeeze().shape == ours.squeeze().shape, (i, got.shape, ours.shape)
        shares.append(share_of_bound(got, ours, values[f"fp32{i}"], precision))
    assert max(shares) <= 1, f"the outputs' errors are {shares} times their bounds"
    return max(shares)


def check_states(path: Path) -> None:
    """The model has one input and one output, and then its states."""
    values, session = load_arrays(path.with_suffix(".values")), onnxruntime.InferenceSession(path)
    first, *states = session.get_inputs()
    sides = {"batch": len(values["input0"]), "past": 0}
    dtypes = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
    held = [np.zeros([sides.get(side, side) for side in port.shape], dtypes[port.type]) for port in states]
    for run in range(len(values) // 2):
        given = {port.name: x for port, x in zip(states, held, strict=True)}
        got, *held = session.run(None, {first.name: values[f"input{run}"], **given})
        ours = values[f"output{run}"]
        np.testing.assert_allclose(got, ours, rtol=0, atol=8 * ROUNDING[path.suffixes[0][1:]] * largest(ours))


def check_noise(path: Path) -> None:
    """The model is (x + uniform(0, 1)) times a row of uniform(1, 2), and that row."""
    product, row = onnxruntime.InferenceSession(path).run(None, {"x": np.zeros((3, 5000), np.float32)})
    draws = np.concatenate([product / row, row - 1])
    assert np.abs(draws.mean(axis=1) - 0.5).max() < 0.03 and np.abs(np.corrcoef(draws) - np.eye(4)).max() < 0.1


def check_state_dict(folder: Path, name: str, model: torch.nn.Module) -> None:
    model.load_state_dict(load_file(folder / f"{name}.safetensors"), strict=True)
    values = load_file(folder / f"{name}.values")
    got = model.eval()(values["input0"]).flatten()
    torch.testing.assert_close(got, values["output0"].flatten(), atol=2e-5, rtol=0)
    print(f"{name}: PyTorch is off by {(got - values['output0'].flatten()).abs().max():.1e}")


def main() -> None:
    folder = Path(sys.argv[1])
    onnxruntime.set_default_logger_severity(3)
    counts: Counter[str] = Counter()
    worst: dict[str, float] = {}
    failed = False
    for path in sorted(folder.glob("*.onnx")):
        precision = path.suffixes[-2]
        counts[precision] += 1
        try:
            worst[precision] = max(worst.get(precision, 0), check_onnx(path))
        except Exception as error:
            print(f"{path.name}: {error!r:.400}")
            failed = True
    for precision, count in counts.items():
        print(f"{count} models in {precision[1:]} use up to {worst[precision]:.0%} of their bounds")
    for name in ("cache", "cache of one row", "sum"):
        for precision in ROUNDING:
            check_states(folder / f"{name}.{precision}.stateful")
    check_noise(folder / "noise.model")
    check_state_dict(folder, "resnet", ResNet())
    check_state_dict(folder, "llama", Llama())
    sys.exit(failed or not counts)


if __name__ == "__main__":
    main()
