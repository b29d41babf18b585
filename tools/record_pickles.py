"""Writes PyTorch's rarer files, each beside the tensors that it holds. Run it from the root of the repository."""

import collections
import io
import pickle
import struct
import tarfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

FOLDER = Path("internal/formats/testdata/pickles")
Tensors = dict[str, torch.Tensor]


class Subclass(torch.Tensor):
    pass


class Call:
    """Is pickled as a call that earlier releases of Python or PyTorch wrote."""

    def __init__(self, *parts: object) -> None:
        self.parts = parts

    def __reduce__(self) -> tuple[Any, ...]:
        return self.parts


def expect(name: str, tensors: Tensors) -> None:
    plain = {
        key: torch.Tensor(value.detach().resolve_neg().resolve_conj().contiguous().clone())
        for key, value in tensors.items()
    }
    save_file(plain, FOLDER / f"{name}.safetensors")


def record(name: str, content: object, tensors: Tensors, protocol: int = 2, zipped: bool = True) -> None:
    torch.save(content, FOLDER / f"{name}.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    expect(name, tensors)


def record_old(w: torch.Tensor) -> None:
    layout = (w.storage(), 1, (2, 2), (1, 3))
    items = [["first", Call(torch._utils._rebuild_tensor, layout)], ["state", Call(torch.FloatTensor, (), layout)]]
    torch.save(Call(collections.OrderedDict, (items,)), FOLDER / "python2.pt", _use_new_zipfile_serialization=False)
    expect("python2", torch.load(FOLDER / "python2.pt", weights_only=False))
    record("protocol1", {"wé": w}, {"wé": w}, protocol=1, zipped=False)


def record_tar(w: torch.Tensor) -> None:
    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            return "3" if value is w else None

    def dumps(*values: object) -> bytes:
        return b"".join(pickle.dumps(value, 2) for value in values)

    root = io.BytesIO()
    Pickler(root, 2).dump(collections.OrderedDict(w=w))
    elements = struct.pack("<q", 6) + w.numpy().tobytes()
    members = {
        "sys_info": dumps({}),
        "pickle": root.getvalue(),
        "tensors": dumps(1, (3, 2, torch.FloatTensor)) + struct.pack("<6q", 2, 2, 2, 1, 2, 1),
        "storages": dumps(1, (1, "cpu", torch.FloatStorage)) + elements + dumps([(2, 1, 1, 5)]),
    }
    with tarfile.open(FOLDER / "tar.pt", "w", format=tarfile.PAX_FORMAT) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    expect("tar", torch.load(FOLDER / "tar.pt", weights_only=False))


def record_kinds(w: torch.Tensor) -> None:
    noted, parameter = w.clone(), torch.nn.Parameter(w.clone())
    vars(noted)["note"] = vars(parameter)["note"] = 1
    complex_numbers = torch.complex(w, w + 1)
    tensors = {"noted": noted, "parameter": parameter, "subclass": w.as_subclass(Subclass)}
    tensors |= {"conjugate": complex_numbers.conj(), "negated": complex_numbers.clone().conj().imag}
    record("kinds", collections.defaultdict(None, tensors), tensors)

    holes = torch.where(torch.rand(4, 6) < 0.4, torch.randn(2, 4, 6), 0).double()
    sparse = {"coo": holes.to_sparse(), "hybrid": holes.to_sparse(2), "csr": holes.to_sparse_csr()}
    sparse |= {
        "csc": holes[0].to_sparse_csc(),
        "bsr": holes.to_sparse_bsr((2, 3)),
        "bsc": holes[0].to_sparse_bsc((2, 2)),
    }
    sparse["twice"] = torch.sparse_coo_tensor(torch.tensor([[2, 0, 2]]), [1.0, 2.0, 4.0], (4,))
    record("sparse", sparse, {key: value.to_dense() for key, value in sparse.items()}, zipped=False)

    quantised = {"tensor": torch.quantize_per_tensor(w, 0.125, 100, torch.quint8)}
    quantised["channel"] = torch.quantize_per_channel(
        w, torch.tensor([0.5, 0.25, 0.125]), torch.arange(3), 1, torch.qint8
    )
    record("quantised", quantised, {key: value.dequantize() for key, value in quantised.items()}, zipped=False)
    record("nested", {"n": torch.nested.nested_tensor([w, w[:1] + 1])}, {"n.0": w, "n.1": w[:1] + 1})

    keys = [0.5, 2.0, (1, "a"), np.int64(-3), np.float32(0.25), np.float64(1.5), None, True, 2**70]
    content = {"by": {key: w + i for i, key in enumerate(keys[:-1])}, "best": dict.fromkeys(keys, 1), "epoch": 3}
    record("keys", content, {f"by.{key}": w + i for i, key in enumerate(keys[:-1])})


def main() -> None:
    torch.manual_seed(1)
    warnings.simplefilter("ignore")
    FOLDER.mkdir(exist_ok=True)
    w = torch.randn(2, 3)
    record_old(w)
    record_tar(w)
    record_kinds(w)


if __name__ == "__main__":
    main()
