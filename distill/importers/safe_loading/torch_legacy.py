"""Reading torch's format from before 1.6 as data. torch itself now loads it only by running code.

It is five consecutive pickles, followed by each storage's length and bytes.
"""

import io
import pickle
import struct
from typing import Any

import torch

from distill.importers.safe_loading.restricted_pickle import PickleStub, get_items, load_pickle

_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


def load_checkpoint(content: bytes, name: object) -> Any:
    """Return the saved tensors and built-in containers, or raise `pickle.UnpicklingError`."""
    stream = io.BytesIO(content)
    if load_pickle(stream, name) != _MAGIC:
        raise pickle.UnpicklingError
    dtypes: dict[str, torch.dtype] = {}

    def record_dtype(reference: tuple) -> Any:
        if reference[0] != "storage":
            return PickleStub  # the class of a pickled nn.Module
        _, storage_class, key, *_ = reference
        dtypes[key] = _DTYPES[storage_class().name]
        return reference

    *_, saved, keys = (load_pickle(stream, name, record_dtype) for _ in range(4))
    storages = {key: _read_storage(stream, dtypes[key]) for key in keys}
    return _rebuild_value(saved, storages, {})


def _read_storage(stream: io.BytesIO, dtype: torch.dtype) -> torch.Tensor:
    size = struct.unpack("<Q", stream.read(8))[0] * dtype.itemsize
    data = bytearray(stream.read(size))
    if len(data) != size:
        raise EOFError("it ends within a tensor")
    return torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)


def _rebuild_value(value: Any, storages: dict[str, torch.Tensor], memo: dict[int, Any]) -> Any:
    """Replace stubs by tensors. `memo` ensures that a shared container is visited only once."""
    if id(value) in memo:
        return memo[id(value)]
    result: Any
    match value:
        case PickleStub(name="_rebuild_tensor_v2", args=((_, _, key, _, _, None), offset, *layout)):
            result = storages[key].as_strided(layout[0], layout[1], offset)
        case PickleStub(name="_rebuild_parameter", args=(tensor, *_)):
            result = _rebuild_value(tensor, storages, memo)
        case PickleStub(name="OrderedDict", args=()) | dict():
            items = get_items(value).items()
            result = {key: _rebuild_value(item, storages, memo) for key, item in items}
        case list() | tuple():
            result = [_rebuild_value(item, storages, memo) for item in value]
        case PickleStub():
            raise pickle.UnpicklingError
        case _:
            result = value
    memo[id(value)] = result
    return result
