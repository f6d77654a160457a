"""All of a user's feeds are used, from arrays or from a folder of images."""

import numpy as np
import pytest
from networks import graph_of, network
from support import build, normal, placeholder, tf, tf2

import protosurgeon as ps
from protosurgeon.execute.feeds.given import read_samples
from protosurgeon.execute.feeds.images import PixelRange


def differing_at(value):
    """Returns two graphs with a batch of 1 that differ only where the input sums to a value."""

    def spike(x):
        return x + tf.cast(tf.equal(tf.reduce_sum(x), tf.reduce_sum([value, 0.0])), tf.float32)

    return graph_of(lambda x: x + 0.0, (1, 3)), graph_of(spike, (1, 3))


def test_every_sample_is_used_where_the_batch_is_fixed(tmp_path):
    samples = np.float32([[1, 1, 1], [2, 2, 2], [100, 20, 3]])
    np.savez(tmp_path / "x.npz", x=samples)
    verification = ps.verify(*differing_at(123.0), feeds=tmp_path / "x.npz")
    assert verification.differs
    assert verification.tried.given == 3


def test_feeds_that_do_not_fit_are_refused():
    with pytest.raises(ps.SurgeryError, match="no input 'z'"):
        ps.verify(network(), network(), feeds={"z": 1})
    with pytest.raises(ps.SurgeryError, match=r"has shape \[\?,3\]"):
        ps.verify(network(), network(), feeds={"x": normal(2, 2)})


def inputs_of(**shapes):
    def make():
        for name, (shape, dtype) in shapes.items():
            placeholder(name, shape, dtype)

    graph = ps.load(build(make)).graph
    return {name: graph.tensor(name) for name in shapes}


def test_the_last_batch_is_filled_up_and_other_inputs_follow():
    inputs = inputs_of(x=((2, 1), "float32"), ids=((None,), "int32"), gain=((), "float32"))
    feeds = {"x": np.arange(5).reshape(5, 1), "ids": np.arange(5), "gain": 3}
    samples = list(read_samples(feeds, inputs))
    assert [sample["x"].ravel().tolist() for sample in samples] == [[0, 1], [2, 3], [3, 4]]
    assert [sample["ids"].tolist() for sample in samples] == [[0, 1], [2, 3], [3, 4]]
    assert [sample["gain"] for sample in samples] == [3, 3, 3]


@pytest.fixture
def folder(tmp_path):
    """Returns a folder with a red and a white picture of 6 by 10 pixels, and a text file."""
    for name, color in (("a.png", [255, 0, 0]), ("b.PNG", [255, 255, 255])):
        pixels = np.full((6, 10, 3), color, np.uint8)
        (tmp_path / name).write_bytes(tf2.io.encode_png(pixels).numpy())
    (tmp_path / "notes.txt").write_text("not an image")
    return tmp_path


@pytest.mark.parametrize(
    ("shape", "dtype", "given_shape", "red"),
    [
        ((None, 4, 4, 3), "float32", (1, 4, 4, 3), [1, -1, -1]),
        ((1, None, None, 3), "uint8", (1, 6, 10, 3), [255, 0, 0]),
        ((1, 3, 5, 8), "int8", (1, 3, 5, 8), [127, -128, -128]),
        ((12, None, 3), "int32", (12, 20, 3), [255, 0, 0]),
        ((None, 5, 5, 1), "uint8", (1, 5, 5, 1), [76]),
    ],
)
def test_images_are_resized_and_scaled_to_the_input(folder, shape, dtype, given_shape, red):
    inputs = inputs_of(x=(shape, dtype))
    first, _ = read_samples(folder, inputs, pixel_range=PixelRange(-1, 1))
    assert first["x"].shape == given_shape
    assert first["x"].dtype == dtype
    pixels = np.moveaxis(first["x"], given_shape.index(len(red), 1), -1).reshape(-1, len(red))
    np.testing.assert_allclose(pixels, np.broadcast_to(red, pixels.shape), atol=1e-5)


def test_verify_takes_a_folder_and_a_pixel_range(folder):
    plain = graph_of(lambda x: x + 0.0, (1, 4, 4, 3))
    rectified = graph_of(tf.nn.relu, (1, 4, 4, 3))
    assert ps.verify(plain, rectified, feeds=folder, pixel_range="0,1").tried.given == 2
    assert ps.verify(plain, rectified, feeds=folder, pixel_range=(-1, 1)).differs


def test_a_string_input_gets_the_files_themselves(folder):
    first, _ = read_samples(folder, inputs_of(x=((), "string")))
    assert first["x"].item() == (folder / "a.png").read_bytes()


def test_a_folder_that_cannot_be_fed_is_refused(folder):
    image = inputs_of(x=((1, 4, 4, 3), "float32"))
    with pytest.raises(ps.SurgeryError, match="--pixel-range 0,1"):
        list(read_samples(folder, image))
    with pytest.raises(ps.SurgeryError, match="exactly one input that takes images"):
        ps.verify(network(), network(), feeds=folder)
    with pytest.raises(ps.SurgeryError, match="takes two numbers"):
        ps.verify(network(), network(), pixel_range="1")
    (folder / "c.jpg").write_text("not an image")
    with pytest.raises(ps.SurgeryError, match=r"c\.jpg' cannot be decoded"):
        list(read_samples(folder, image, pixel_range=PixelRange(0, 1)))
    (folder / "empty").mkdir()
    with pytest.raises(ps.SurgeryError, match="holds no"):
        list(read_samples(folder / "empty", image))
