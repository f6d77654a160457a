"""Generated strings reach what models of text differ in."""

import numpy as np
import pytest
from support import build, placeholder, tf

import protosurgeon as ps

WORDS = [f"word{index}" for index in range(100)]


def looked_up(text, values):
    return tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(WORDS, values), -1.0
    ).lookup(text)


def numbers(size, right_up_to):
    return np.float32([index if index < right_up_to else 0 for index in range(size)])


def hashed(text):
    return tf.cast(tf.strings.to_hash_bucket_fast(text, 1000), tf.float32)


def feature(examples, *declared):
    return tf.io.parse_example(examples, {"a": tf.io.FixedLenFeature(*declared)})["a"]


def single(examples):
    dense = {
        "dense_keys": ["a"],
        "dense_defaults": [tf.constant([], tf.float32)],
        "dense_shapes": [[2]],
    }
    parsed = tf.raw_ops.ParseSingleExample(
        serialized=examples[0], num_sparse=0, sparse_keys=[], sparse_types=[], **dense
    )
    return parsed.dense_values[0]


MODELS = {
    "late words": lambda x, wrong: looked_up(x, numbers(100, 30 if wrong else 100)),
    "capitals before a table": lambda x, wrong: looked_up(
        x if wrong else tf.strings.lower(x), numbers(100, 100)
    ),
    "capitals": lambda x, wrong: hashed(x if wrong else tf.strings.lower(x)),
    "punctuation": lambda x, wrong: hashed(x if wrong else tf.strings.regex_replace(x, "[!,]", "")),
    "late ids": lambda x, wrong: tf.gather(
        numbers(50, 2 if wrong else 50), feature(x, [4], tf.int64)
    ),
    "default": lambda x, wrong: feature(x, [], tf.float32, float(wrong)),
    "single example": lambda x, wrong: single(x) * (2.0 if wrong else 1.0),
}


@pytest.mark.parametrize("compute", MODELS.values(), ids=MODELS)
def test_a_difference_shows(compute):
    def model(wrong):
        return build(
            lambda: tf.identity(compute(placeholder(shape=[None], dtype="string"), wrong), name="y")
        )

    right = model(False)
    wrong = model(True)
    assert [verdict.status for verdict in ps.verify(right, right, outputs="y").outputs] == ["match"]
    assert [verdict.status for verdict in ps.verify(right, wrong, outputs="y").outputs] == [
        "mismatch"
    ]


@pytest.mark.parametrize(
    "ids",
    [lambda x: feature(x, [], tf.int64, -1), lambda x: tf.cast(tf.strings.to_number(x), tf.int32)],
)
def test_a_model_need_not_take_the_far_ends(ids):
    model = build(
        lambda: tf.gather(numbers(9, 9), ids(placeholder(shape=[None], dtype="string")), name="y")
    )
    assert ps.verify(model, model)
