"""Decodes and encodes images, with TensorFlow's own ops."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from protosurgeon.errors import RunError, SurgeryError
from protosurgeon.execute.feeds.shapes import expected_shape
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import shapes
from protosurgeon.passes.inputs import feedable_dtype
from protosurgeon.runtime.session import Run, session
from protosurgeon.support.files import explained
from protosurgeon.support.wording import listing

_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png")
_CHANNEL_COUNTS = (1, 3, 4)
_WHITE = 255
_LONGEST_OPEN_SIDE = 1024
_GRAY_WEIGHTS = np.array([[0.299], [0.587], [0.114]], np.float32)


class PixelRange(NamedTuple):
    """What the pixel values 0 and 255 are to a float input."""

    black: float
    white: float

    @classmethod
    def parse(cls, given: str | Sequence[float]) -> PixelRange:
        """Reads two numbers, or text such as `-1,1`."""
        try:
            numbers = given.split(",") if isinstance(given, str) else given
            black, white = (float(number) for number in numbers)
        except (TypeError, ValueError) as error:
            raise SurgeryError(
                f"--pixel-range takes two numbers, such as 0,1 or -1,1, and not '{given}'."
            ) from error
        if black == white or not np.isfinite([black, white]).all():
            raise SurgeryError("--pixel-range takes two finite numbers that differ.")
        return cls(black, white)


def read_folder(
    folder: Path, inputs: Mapping[str, Tensor], pixel_range: PixelRange | None
) -> Iterator[dict[str, Array]]:
    """Yields the images in a folder, in the order of their names, as the image input takes them."""
    label = _image_input(inputs)
    tensor = inputs[label]
    with explained("read", folder):
        files = sorted(path for path in folder.iterdir() if _is_image(path))
    if not files:
        raise SurgeryError(f"'{folder}' holds no {listing(_SUFFIXES, 5, last='or')} file.")
    if feedable_dtype(tensor) == "string":
        for file in files:
            shape = [size or 1 for size in expected_shape(tensor) or ()]
            yield {label: np.full(shape, np.array(_read(file), object))}
        return
    if feedable_dtype(tensor).is_float and pixel_range is None:
        raise SurgeryError(
            f"The input '{label}' takes floats. Say what the pixel values 0 and 255 are to it, "
            "such as --pixel-range 0,1."
        )
    for batch in _decoded_batches(files, tensor):
        yield {label: _as_dtype_of(tensor, batch, pixel_range)}


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not path.name.startswith(".") and path.is_file()


def _read(file: Path) -> bytes:
    with explained("read", file):
        return file.read_bytes()


def _image_input(inputs: Mapping[str, Tensor]) -> str:
    found = [label for label, tensor in inputs.items() if axes_of(tensor)]
    found = found or [label for label, tensor in inputs.items() if tensor.dtype == "string"]
    if len(found) == 1:
        return found[0]
    described = [f"{label}{shapes.show(tensor.shape)}" for label, tensor in inputs.items()]
    raise SurgeryError(
        f"A folder of images needs exactly one input that takes images, and the model has "
        f"{listing(described)}. Give --input-shape, or the feeds as an .npz."
    )


def axes_of(tensor: Tensor) -> str | None:
    """Returns the meaning of each axis, such as `NHWC`, or None if the tensor holds no images."""
    shape = expected_shape(tensor) or ()
    if tensor.dtype == "string" or len(shape) not in (3, 4):
        return None
    has_channels_last = shape[-1] in _CHANNEL_COUNTS
    if len(shape) == 3:
        if has_channels_last:
            return "HWC"
        return "CHW" if shape[0] == 3 else "NHW"
    if not has_channels_last and shape[1] in _CHANNEL_COUNTS:
        return "NCHW"
    return "NHWC" if has_channels_last or shape[-1] is None else None


def _decoded_batches(files: Sequence[Path], tensor: Tensor) -> Iterator[Array]:
    """Yields floats from 0 to 255, in the shape of the tensor."""
    axes = axes_of(tensor) or ""
    sizes = dict(zip(axes, expected_shape(tensor) or (), strict=True))
    batch_size = sizes.get("N") or 1
    channels = (sizes["C"] or 3) if "C" in axes else 1
    with session(_decoder(max(channels, 3)).to_graph_def(), "the image decoder") as run:
        for start in range(0, len(files), batch_size):
            chosen = [files[index % len(files)] for index in range(start, start + batch_size)]
            first = _decoded(run, chosen[0], sizes["H"], sizes["W"])
            others = [_decoded(run, file, *first.shape[:2]) for file in chosen[1:]]
            batch = np.stack([first, *others])
            if channels == 1:
                batch = batch @ _GRAY_WEIGHTS
            yield np.einsum(f"NHWC->{axes}", batch)


def _decoder(channels: int) -> Graph:
    graph = Graph()
    file = graph.add("Placeholder", name="file", dtype="string")
    image = graph.add("DecodeImage", file, name="image", channels=channels, expand_animations=False)
    size = graph.add("Placeholder", name="size", dtype="int32")
    batch = graph.add("ExpandDims", image, graph.constant(0))
    scale = graph.add("Placeholder", name="scale", dtype="float32")
    graph.add(
        "ScaleAndTranslate",
        batch,
        size,
        scale,
        graph.constant([0.0, 0.0]),
        name="resized",
        kernel_type="triangle",
    )
    return graph


def _decoded(run: Run, file: Path, height: int | None, width: int | None) -> Array:
    """Returns one image, resized with antialiasing. An open size keeps the image's proportions."""
    try:
        (image,) = run(["image:0"], {"file:0": _read(file)})
    except RunError as error:
        raise SurgeryError(f"'{file}' cannot be decoded as an image. {error}") from error
    own_height, own_width = image.shape[:2]
    if height:
        factor = height / own_height
    elif width:
        factor = width / own_width
    else:
        factor = min(1, _LONGEST_OPEN_SIDE / max(own_height, own_width))
    height = height or max(1, round(own_height * factor))
    width = width or max(1, round(own_width * factor))
    scale = [height / own_height, width / own_width]
    (resized,) = run(["resized:0"], {"image:0": image, "size:0": [height, width], "scale:0": scale})
    return np.asarray(np.clip(resized[0], 0, _WHITE))


def _as_dtype_of(tensor: Tensor, pixels: Array, pixel_range: PixelRange | None) -> Array:
    dtype = feedable_dtype(tensor)
    if dtype.is_float and pixel_range:
        scaled = pixel_range.black + pixels * ((pixel_range.white - pixel_range.black) / _WHITE)
        return np.asarray(scaled, dtype.numpy)
    offset = np.iinfo(np.int8).min if dtype == "int8" else 0
    return np.asarray(np.rint(pixels) + offset, dtype.numpy)


def encode_jpegs(images: Sequence[Array]) -> list[bytes]:
    """Returns each uint8 image as a JPEG file, which the ops for PNG and GIF decode too."""
    graph = Graph()
    graph.add("EncodeJpeg", graph.add("Placeholder", name="image", dtype="uint8"), name="file")
    with session(graph.to_graph_def(), "the image encoder") as run:
        return [run(["file:0"], {"image:0": image})[0] for image in images]
