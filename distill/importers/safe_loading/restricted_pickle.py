"""Reading a pickle as data. Every class and function that it names becomes a stub."""

import io
import pickle
import pickletools
from collections.abc import Callable
from typing import Any

import numpy as np

from distill.errors import ensure, wrap_file_errors

_MAX_OPCODES = 50_000


class PickleStub:
    """Records the arguments, state and items of a pickled object, and executes nothing."""

    qualified_name = ""
    args: tuple = ()
    state: Any = None
    items: dict

    def __new__(cls, *args: Any, **kwargs: Any) -> PickleStub:
        stub = super().__new__(cls)
        stub.args, stub.items = args, {}
        return stub

    def __call__(self, *args: Any) -> PickleStub:
        return PickleStub(*args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def append(self, item: Any) -> None:
        pass

    @property
    def name(self) -> str:
        return self.qualified_name.rpartition(".")[2]


class _StubUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type("PickleStub", (PickleStub,), {"qualified_name": f"{module}.{name}"})


def load_pickle(stream: io.BytesIO, name: object, persistent_load: Callable | None = None) -> Any:
    """Read the next pickle in `stream`. `persistent_load` resolves its persistent IDs."""
    start = stream.tell()
    with wrap_file_errors(name, "a pickle"):
        # This pass checks stated lengths against the data before the unpickler allocates them.
        for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
            ensure(count < _MAX_OPCODES, f"{name} has more than {_MAX_OPCODES:,} opcodes.")
            if "PUT" in opcode.name and not 0 <= int(argument or 0) < _MAX_OPCODES:
                raise ValueError(f"the memo index {argument} is out of range")
        unpickler = _StubUnpickler(io.BytesIO(stream.getvalue()[start : stream.tell()]))
        if persistent_load:
            unpickler.persistent_load = persistent_load  # type: ignore[method-assign]
        return unpickler.load()


def get_attributes(value: Any) -> dict:
    """Return the attributes of a pickled object."""
    return value.state if isinstance(value, PickleStub) and isinstance(value.state, dict) else {}


def get_items(value: Any) -> dict:
    """Return the items of a pickled dict or OrderedDict."""
    return value if isinstance(value, dict) else value.items


def read_array(value: Any, attribute: str) -> np.ndarray:
    return to_array(get_attributes(value)[attribute])


def to_array(value: Any) -> np.ndarray:
    """Return a pickled numpy array, numpy scalar or Python number, as float64."""
    if isinstance(value, int | float):
        return np.array(value, dtype=np.float64)
    if value.name == "_reconstruct":
        _, shape, dtype, is_fortran, data = value.state
    elif value.name == "_frombuffer":
        data, dtype, shape, order = value.args[:4]
        is_fortran = order == "F"
    else:
        (dtype, data), shape, is_fortran = value.args, (), False
    code = dtype.args[0]
    if code not in ("b1", "f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"):
        raise ValueError(f"the dtype {code!r:.20} is not numeric")
    if isinstance(data, PickleStub):  # protocol 2 writes bytes as text
        data = data.args[0].encode("latin-1")
    numbers = np.frombuffer(data, (">" if dtype.state[1] == ">" else "<") + code)
    with np.errstate(invalid="ignore"):
        return numbers.reshape(shape, order="F" if is_fortran else "C").astype(np.float64)
