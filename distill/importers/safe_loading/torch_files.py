"""Reading zips and torch files within size limits, without executing their content."""

import io
import pickle
import zipfile
from typing import Any

import numpy as np

from distill.errors import DistillError, ensure
from distill.policy.schema import MAX_NUMBERS

_MAX_EXPANDED_BYTES = 512 * 2**20


def open_zip(content: bytes, name: object) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(content))
    size, limit = sum(member.file_size for member in archive.infolist()), _MAX_EXPANDED_BYTES
    ensure(size <= limit, f"{name} expands to more than the limit of {limit >> 20} MB.")
    # Only these two methods stop at a member's stated size.
    methods = {member.compress_type for member in archive.infolist()}
    is_bounded = methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}
    ensure(is_bounded, f"{name} uses an unsupported compression method. Zip it with deflate.")
    return archive


def is_torch_zip(content: bytes, name: object) -> bool:
    members = open_zip(content, name).namelist() if content.startswith(b"PK") else []
    return any(member.endswith("/data.pkl") for member in members)


def read_member(archive: zipfile.ZipFile, member: str) -> bytes:
    with archive.open(member) as file:
        return file.read(archive.getinfo(member).file_size)


def load_tensors(content: bytes, name: object) -> Any:
    """Return what torch.save wrote, if it is only tensors and built-in containers."""
    import torch

    from distill.importers.safe_loading import torch_legacy

    try:
        if not content.startswith(b"PK"):
            return torch_legacy.load_checkpoint(content, name)
        members = open_zip(content, name).namelist()
        if any(member.endswith("constants.pkl") for member in members):
            raise DistillError(f"{name} is TorchScript, which is code. Save its state_dict().")
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise DistillError(
            f"{name} is damaged, or contains Python objects (even a numpy scalar) that only "
            "running code could load. Save only the weights: torch.save(model.state_dict(), path)."
        ) from error


def convert_tensors(state: dict, name: object) -> dict[str, np.ndarray]:
    tensors = {str(key): value for key, value in state.items() if hasattr(value, "numel")}
    element_count = sum(value.numel() for value in tensors.values())
    ensure(element_count <= 8 * MAX_NUMBERS, f"{name} has more than {8 * MAX_NUMBERS:,} numbers.")
    return {key: value.detach().double().numpy() for key, value in tensors.items()}
