"""Checkpoints from before PyTorch 1.6, such as PathFinder's, which PyTorch itself now opens only by running them.

Such a file is five pickles and then each storage's length and bytes. Here the pickles can build nothing but plain data.
"""

import io
import math
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

_MAGIC = 0x1950A86A20F9469CFC6C
_TENSOR = "a tensor"
_DTYPES = {"Half": "<f2", "Float": "<f4", "Double": "<f8", "Int": "<i4", "Long": "<i8", "Byte": "u1", "Bool": "?"}


class _PlainUnpickler(pickle._Unpickler):
    """A tensor comes out as a tuple that says where its values lie.

    It is built on the unpickler in Python, since one damaged byte makes the one in C ask for gigabytes.
    """

    def __init__(self, file: BinaryIO, dtypes: dict[str, np.dtype]) -> None:
        super().__init__(file)
        self._dtypes = dtypes

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda key, offset, shape, strides, *_: (_TENSOR, key, offset, shape, strides)
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name.removesuffix("Storage") in _DTYPES:
                return _DTYPES[name.removesuffix("Storage")]
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")

    def persistent_load(self, stored: Any) -> str:
        _, dtype, key, *_ = stored
        if dtype not in _DTYPES.values():
            raise pickle.UnpicklingError("a storage holds no numbers")
        self._dtypes[key] = np.dtype(dtype)
        return key


def load_old_checkpoint(path: Path) -> Any:
    """Raises UnpicklingError if the file is anything else, or damaged."""
    content, dtypes, storages = path.read_bytes(), dict[str, np.dtype](), {}
    file = io.BytesIO(content)
    try:
        if _PlainUnpickler(file, dtypes).load() != _MAGIC:
            raise ValueError("it does not begin as a checkpoint does")
        _, _, stored, keys = (_PlainUnpickler(file, dtypes).load() for _ in range(4))
        for key in keys:
            count = int.from_bytes(file.read(8), "little")
            storages[key] = values = np.frombuffer(content, dtypes[key], count, file.tell())
            file.seek(values.nbytes, io.SEEK_CUR)
        return _with_tensors(stored, storages)
    except Exception as error:  # damaged pickles raise errors of every kind
        raise pickle.UnpicklingError(str(error)) from error


def _with_tensors(stored: Any, storages: dict[str, np.ndarray]) -> Any:
    match stored:
        case dict():
            return {name: _with_tensors(value, storages) for name, value in stored.items()}
        case (str(mark), key, offset, shape, strides) if mark == _TENSOR:
            values = storages[key]
            if math.prod(shape) > values.size:
                raise ValueError("a tensor is larger than its storage")
            steps = [stride * values.itemsize for stride in strides]
            # Unlike as_strided, this constructor refuses a view that leaves its buffer.
            return torch.from_numpy(np.ndarray(shape, values.dtype, values, offset * values.itemsize, steps).copy())
    return stored
