"""Judges a file of a shared production model by what plain TensorFlow makes of the photographs."""

import json
from functools import cache, cached_property, partial

import numpy as np
import pytest
from support import SHARED, run_without_onednn, tf, tf2

FOLDER = SHARED / "production"
TOLERANCE = 1e-3
"""Allows for the rounding of a hundred layers, in outputs that lie between 0 and 1."""
FAINTEST_STABLE_SCORE = 0.01
"""Where proposals are discontinuous, oneDNN alone changes some of TensorFlow's faintest boxes."""
LABELS_THAT_AGREE = 0.999
LABELS_THAT_AGREE_WITH_FAKE_QUANT = 0.98


class Production:
    """A trained detector or segmenter, which takes one image."""

    def __init__(self, name):
        self.name = name
        self.facts = json.loads((FOLDER / name / "case.json").read_text())
        self.model = FOLDER / name / self.facts["model"]
        self.input = self.facts["input"]
        self.outputs = self.facts["outputs"]
        self.shape = (1, self.facts["size"], self.facts["size"], 3)

    @property
    def options(self):
        """The keywords that name its ends and fix the size of its input."""
        shapes = {self.input: self.shape}
        return {"inputs": self.input, "outputs": self.outputs, "input_shape": shapes}

    @cached_property
    def images(self):
        """Each photograph and a black image, by name, as the model takes them."""
        pixels = {"black": np.zeros(self.shape)}
        for path in sorted((FOLDER / "photos").iterdir()):
            photograph = tf2.io.decode_jpeg(path.read_bytes(), channels=3)
            pixels[path.name] = tf2.image.resize(photograph[None], self.shape[1:3]).numpy()
        low, high = self.facts["range"]
        scaled = {name: low + image / 255 * (high - low) for name, image in pixels.items()}
        return {name: image.astype(self.facts["dtype"]) for name, image in scaled.items()}

    @cached_property
    def expected(self):
        """The outputs for each image."""
        return self.values_of(self.outputs)

    def values_of(self, tensors):
        """Returns what TensorFlow computes for some tensors, for each image."""
        graph_def = tf.GraphDef.FromString(self.model.read_bytes())
        samples = [{self.input: image} for image in self.images.values()]
        results = run_without_onednn(graph_def, tensors, samples)
        return dict(zip(self.images, results, strict=True))

    def assert_computed_by(self, run):
        """Asserts that a function from an image to the list of outputs agrees with TensorFlow."""
        pairs = {name: (run(image), self.expected[name]) for name, image in self.images.items()}
        if b"FakeQuant" in self.model.read_bytes():
            shares = [_share_of_equal_labels(*pair) for pair in pairs.values()]
            assert np.mean(shares) >= LABELS_THAT_AGREE_WITH_FAKE_QUANT
            return
        agree = _COMPARISONS[self.facts["compare"]]
        if self.facts.get("misses"):
            agree = partial(agree, above=FAINTEST_STABLE_SCORE)
        missed = [name for name, pair in pairs.items() if not agree(*pair)]
        assert len(missed) <= self.facts.get("misses", 0), missed


def _share_of_equal_labels(actual, expected):
    assert actual[0].shape == expected[0].shape
    return np.mean(actual[0] == expected[0])


def _have_the_same_labels(actual, expected):
    return _share_of_equal_labels(actual, expected) >= LABELS_THAT_AGREE


def _are_close(actual, expected):
    assert actual[0].shape == expected[0].shape
    return np.allclose(actual[0], expected[0], rtol=0, atol=TOLERANCE)


def have_the_same_detections(actual, expected, above=-np.inf):
    """Tells whether each row with a score above a bound stands on the other side too."""
    ours = _rows(*actual)
    theirs = _rows(*expected)
    assert ours.shape == theirs.shape
    is_match = np.abs(ours[:, None] - theirs[None]).max(axis=-1) <= TOLERANCE
    is_ours_found = is_match.any(axis=1)[actual[1][0] > above]
    is_theirs_found = is_match.any(axis=0)[expected[1][0] > above]
    return is_ours_found.all() and is_theirs_found.all()


def _rows(boxes, scores, classes):
    return np.column_stack([boxes[0], scores[0], classes[0]])


_COMPARISONS = {
    "labels": _have_the_same_labels,
    "dense": _are_close,
    "detections": have_the_same_detections,
}


@cache
def named(name):
    """Returns a model that keeps its expected outputs for later tests."""
    return Production(name)


def each_model(where=lambda model: True):
    """Runs a test on each `model`. An absent collection is skipped."""
    names = sorted(path.parent.name for path in FOLDER.glob("*/case.json"))
    chosen = [pytest.param(named(name), id=name) for name in names if where(named(name))]
    absent = pytest.param(None, marks=pytest.mark.skip(reason="../shared/production is absent"))
    return pytest.mark.parametrize("model", chosen or [absent])
