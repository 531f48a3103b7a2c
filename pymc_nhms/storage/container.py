"""One NetCDF file: written atomically, and sealed with a checksum that is tested before parsing."""

import hashlib
import io
import os
import re
import shutil
import uuid
from pathlib import Path
from typing import Any

import xarray as xr

FORMAT = 3

_HDF5 = b"\x89HDF\r\n\x1a\n"
# Follows the HDF5 data, where NetCDF readers ignore it. HDF5 itself can crash on damaged bytes.
_SEAL = re.compile(rb"\npymc_nhms format (\d{4}) sha256 ([0-9a-f]{64})\n")
_SEAL_SIZE = 95


def write(tree: xr.DataTree, path: str | os.PathLike) -> None:
    """Write ``tree`` beside ``path`` and move it there, so that a failure leaves ``path`` whole."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise ValueError(f"Cannot save to {path}: there is no folder {target.parent}.")
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot save to {path}, which is not a file. Give a name like 'fit.nc'.")
    # HDF5 can crash the interpreter if the disk refuses its writes, so it writes only to memory.
    content = io.BytesIO()
    tree.to_netcdf(content, engine="h5netcdf")
    digest = hashlib.sha256(content.getbuffer()).hexdigest()
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, draft)
        with draft.open("wb") as file:
            file.write(content.getbuffer())
            file.write(f"\npymc_nhms format {FORMAT:04d} sha256 {digest}\n".encode())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike) -> dict[str, xr.Dataset]:
    """Return a sealed file's groups by path, undecoded and in memory."""
    with Path(path).expanduser().open("rb") as file:
        if file.read(len(_HDF5)) != _HDF5:
            raise ValueError("it is not a file that save() wrote")
        file.seek(0)
        content = file.read()
    seal = _SEAL.fullmatch(content[-_SEAL_SIZE:])
    if seal is None:
        raise ValueError("it is cut short, or is not a file that save() wrote")
    if int(seal[1]) > FORMAT:
        raise ValueError(
            f"it has format {int(seal[1])}, and this version reads up to {FORMAT}; "
            "upgrade pymc-nhms"
        )
    if hashlib.sha256(memoryview(content)[:-_SEAL_SIZE]).hexdigest().encode() != seal[2]:
        raise ValueError("it was damaged or changed after it was saved")
    _check_self_contained(content)
    raw: dict[str, Any] = {
        "decode_times": False,
        "decode_timedelta": False,
        "mask_and_scale": False,
    }
    groups = xr.open_groups(io.BytesIO(content), engine="h5netcdf", **raw)
    try:
        return {name: group.load() for name, group in groups.items()}
    finally:
        for group in groups.values():
            group.close()


def _check_self_contained(content: bytes) -> None:
    """Refuse the HDF5 features that read other files, load plug-ins or outgrow the file."""
    import h5py

    seen: set = set()
    room = len(content)

    def check(group: Any) -> None:
        nonlocal room
        for name in group:
            if not isinstance(group.get(name, getlink=True), h5py.HardLink):
                raise ValueError("it links to other data")
            item = group[name]
            if item.id in seen:
                raise ValueError("it links to other data")
            seen.add(item.id)
            if isinstance(item, h5py.Group):
                check(item)
            elif item.is_virtual or item.external or item.id.get_create_plist().get_nfilters():
                raise ValueError("it holds an array that is compressed or stored elsewhere")
            elif item.id.get_storage_size() or not item.is_scale:
                room -= item.nbytes
            if room < 0 or getattr(item, "size", 0) > len(content):
                raise ValueError("it declares more data than it holds")

    with h5py.File(io.BytesIO(content), "r") as file:
        check(file)
