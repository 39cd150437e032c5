"""A file that needs a later HDF5 than the core's, in the format of 1.10. Chunks are copied as they are stored."""

from __future__ import annotations

import importlib.util
from typing import Any

from kassay._core import InputError

_DEEPEST = 256


def _copy_chunked(dataset: Any, group: Any, name: str) -> Any:
    import h5py

    creation = dataset.id.get_create_plist()
    creation.set_chunk(dataset.chunks)  # This also forgets the layout's version.
    copy = h5py.h5d.create(
        group.id, name.encode(), dataset.id.get_type().copy(), dataset.id.get_space(), creation
    )
    offsets: list[Any] = []
    dataset.id.chunk_iter(lambda chunk: offsets.append(chunk.chunk_offset))
    for offset in offsets:
        skipped_filters, data = dataset.id.read_direct_chunk(offset)
        copy.write_direct_chunk(offset, data, skipped_filters)
    return h5py.Dataset(copy)


def _copy_attributes(source: Any, target: Any) -> None:
    for name, value in source.attrs.items():
        target.attrs.create(name, value, dtype=source.attrs.get_id(name).dtype)


def _copy_group(source: Any, target: Any, copies: dict[Any, str], depth: int) -> None:
    import h5py

    if depth > _DEEPEST:
        raise InputError(f"its groups are nested past the limit of {_DEEPEST} levels")
    copies[source.id] = target.name
    _copy_attributes(source, target)
    for name in source:
        link = source.get(name, getlink=True)
        if not isinstance(link, h5py.HardLink):
            target[name] = link  # It is not followed here.
        elif (item := source[name]).id in copies:
            target[name] = target[copies[item.id]]
        elif isinstance(item, h5py.Group):
            _copy_group(item, target.create_group(name), copies, depth + 1)
        else:
            if getattr(item, "chunks", None):
                _copy_attributes(item, _copy_chunked(item, target, name))
            else:
                source.copy(item, target, name)
            copies[item.id] = f"{target.name}/{name}"


def copy_hdf5(path: str, copy: str) -> None:
    if importlib.util.find_spec("h5py") is None:
        raise InputError("it is not installed")
    import h5py

    with h5py.File(path, "r", locking=False) as source:
        with h5py.File(copy, "w", libver=("v110", "v110"), locking=False) as target:
            _copy_group(source["/"], target["/"], {}, 0)
