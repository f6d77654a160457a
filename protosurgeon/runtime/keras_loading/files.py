"""Reads what Keras files say about themselves, and makes the copies that Keras is given.

Keras tells a format by the suffix, and may unpack weights beside the file. So it gets copies.
"""

from __future__ import annotations

import io
import json
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.runtime.engine import gist

_ARCHIVE_CONFIG = "config.json"


class Description(NamedTuple):
    """Holds what a Keras file says about itself."""

    version: str
    config: Any
    suffix: str

    @property
    def is_keras_3(self) -> bool:
        return int(self.version.split(".")[0]) >= 3


def describe(path: Path) -> Description:
    """Reads what a file says about itself, without building the model."""
    h5py = import_module("h5py")
    with _blaming_damage("it"):
        if h5py.is_hdf5(path):
            return _describe_hdf5(h5py, path)
        if zipfile.is_zipfile(path):
            return _describe_archive(h5py, path)
        return _describe_json(path)


def copy_model(path: Path, description: Description, new_config: Any, folder: Path) -> Path:
    """Returns a copy of an HDF5 file or an archive, which has the new configuration."""
    copy = folder / f"model{description.suffix}"
    text = json.dumps(new_config)
    if text == json.dumps(description.config):
        shutil.copyfile(path, copy)
    elif description.suffix == ".h5":
        shutil.copyfile(path, copy)
        with import_module("h5py").File(copy, "r+") as file:
            file.attrs["model_config"] = text
    else:
        with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy, "w") as target:
            for name in source.namelist():
                target.writestr(name, text if name == _ARCHIVE_CONFIG else source.read(name))
    return copy


def copy_weights(path: Path, folder: Path) -> Path:
    """Returns a copy of a file with weights, under the suffix that its content calls for."""
    h5py = import_module("h5py")
    with _blaming_damage(f"'{path}'"):
        if h5py.is_hdf5(path):
            with h5py.File(path) as file:
                _require_self_contained(h5py, file)
                is_legacy = "layer_names" in file.attrs or "model_weights" in file
            suffix = ".h5" if is_legacy else ".weights.h5"
        else:
            suffix = _describe_archive(h5py, path).suffix
    return Path(shutil.copyfile(path, folder / f"values{suffix}"))


@contextmanager
def _blaming_damage(subject: str) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise SurgeryError(
            f"{subject} is truncated or corrupt ({gist(error)}). Save or download it again"
        ) from error


def _describe_json(path: Path) -> Description:
    config = json.loads(path.read_bytes())
    version = config.get("keras_version", "3")  # Keras 3 no longer writes it.
    _require_same_meaning(version, str(config.get("backend")), json.dumps(config))
    return Description(version, config, ".json")


def _describe_archive(h5py: Any, path: Path) -> Description:
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith(".h5"):
                _require_self_contained(h5py, h5py.File(io.BytesIO(archive.read(name))))
        metadata = json.loads(archive.read("metadata.json"))
        config = json.loads(archive.read(_ARCHIVE_CONFIG))
    return Description(metadata["keras_version"], config, ".keras")


def _describe_hdf5(h5py: Any, path: Path) -> Description:
    with h5py.File(path) as file:
        if "model_config" not in file.attrs:
            raise SurgeryError(
                "it holds weights but no model. "
                "Pass the model or its JSON as the model, and this file as --checkpoint"
            )
        _require_self_contained(h5py, file)
        version = file.attrs.get("keras_version", "2")
        backend = str(file.attrs.get("backend"))
        config = json.loads(file.attrs["model_config"])
    if isinstance(version, bytes):
        version = version.decode()
    _require_same_meaning(version, backend, json.dumps(config))
    return Description(version, config, ".h5")


def _require_same_meaning(version: str, backend: str, config: str) -> None:
    """Refuses files from which tf-keras computes other numbers than the Keras that wrote them."""
    advice = (
        "Export a SavedModel from the Keras version that wrote it, "
        "or save it again with tf-keras to accept the difference"
    )
    if "theano" in backend and re.search(r'"class_name": "\w*Conv', config):
        raise SurgeryError(
            "its convolutions were trained with Theano, "
            f"whose kernels are flipped relative to today's Keras. {advice}"
        )
    has_old_resizing = re.match(r"2\.[0-2]\.|2\.3\.\d+$", version)
    if has_old_resizing and '"interpolation": "bilinear"' in config:
        raise SurgeryError(
            f"Keras {version} may have aligned the pixels of a bilinear UpSampling2D differently "
            f"from today's Keras. {advice}"
        )


def _require_self_contained(h5py: Any, file: Any) -> None:
    """Refuses an HDF5 file that would have Keras read other files."""

    def name_if_outside(name: str, link: Any) -> str | None:
        if isinstance(link, h5py.ExternalLink):
            return name
        if isinstance(link, h5py.HardLink):
            entry = file[name]
            if isinstance(entry, h5py.Dataset) and (entry.external or entry.is_virtual):
                return name
        return None

    if name := file.visititems_links(name_if_outside):
        raise SurgeryError(
            f"its entry '{name}' points to another file. Save the model as one self-contained file"
        )
