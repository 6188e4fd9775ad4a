"""Files of tensors, written atomically and with a checksum that detects corruption."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import safetensors.torch
import torch
import xxhash
from torch import Tensor

from ...data.common.atomic_io import write_atomically
from .reading import CHECKSUM_KEY, CorruptFileError, open_tensor_file

Tensors = Mapping[str, Tensor]


def save_tensors(tensors: Tensors, path: Path, **metadata: str) -> str:
    """Write the tensors atomically, and return their checksum."""
    host_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata[CHECKSUM_KEY] = compute_checksum(host_tensors, metadata)
    with write_atomically(path) as temporary_path:
        temporary_path.touch()
        mode = temporary_path.stat().st_mode
        try:
            safetensors.torch.save_file(host_tensors, temporary_path, metadata)
        except safetensors.SafetensorError:
            # safetensors drops the errno. Python's own write raises it, or succeeds.
            temporary_path.write_bytes(safetensors.torch.save(host_tensors, metadata))
        with suppress(PermissionError):  # a mount without modes
            temporary_path.chmod(mode)  # safetensors creates its file as 0600, whatever the umask
    return metadata[CHECKSUM_KEY]


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the tensors and the metadata. Raises `CorruptFileError` or `OSError`."""
    with open_tensor_file(path, "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
        metadata = dict(file.metadata() or {})
    if metadata.pop(CHECKSUM_KEY, None) != compute_checksum(tensors, metadata):
        raise CorruptFileError(path, "Delete it, and run the sweep again to rebuild it.")
    return tensors, metadata


def clone_tensors(tensors: Tensors) -> dict[str, Tensor]:
    """Return copies on the same device that later training steps do not modify."""
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def copy_to_host(tensors: Tensors) -> dict[str, Tensor]:
    """Return CPU copies that later training steps do not modify."""
    copies = {
        name: tensor.to("cpu", non_blocking=True, copy=True) for name, tensor in tensors.items()
    }
    if any(tensor.is_cuda for tensor in tensors.values()):
        torch.cuda.synchronize()
    return copies


def compute_checksum(tensors: Tensors, metadata: Mapping[str, str]) -> str:
    """Return the XXH3 digest of host tensors and their metadata, whatever their memory layout."""
    state = xxhash.xxh3_64(repr([sorted(tensors), sorted(metadata.items())]).encode())
    for name in sorted(tensors):
        state.update(tensors[name].reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return state.hexdigest()
