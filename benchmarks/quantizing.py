"""Compares `export --quantize int8` with the LiteRT converter's own int8, on trained models.

Both are calibrated on the same inputs, and judged on others by their distance from TensorFlow.
Run it as `python benchmarks/quantizing.py [NAME...]`. It needs the models in ../shared.
"""

import itertools
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import protosurgeon as ps
from protosurgeon.support import isolation
from protosurgeon.support.silence import silenced
from protosurgeon.targets.quantization.tflite.network import Network

SHARED = Path(__file__).resolve().parents[2] / "shared"
CALIBRATING_SAMPLES = 30
HELD_OUT_SAMPLES = 40
SAMPLE_RATE = 22_050
CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")


def views(random, shape):
    """Yields crops of the photographs in turn, half of them mirrored, with values up to 255."""
    _, height, width, channels = shape
    for path in itertools.cycle(sorted((SHARED / "production" / "photos").iterdir())):
        photograph = tf.io.decode_jpeg(path.read_bytes(), channels).numpy()
        sides = np.array(photograph.shape[:2])
        kept = (sides * random.uniform(0.6, 1)).astype(int)
        top, left = random.integers(sides - kept + 1)
        view = photograph[top : top + kept[0], left : left + kept[1]]
        if random.random() < 0.5:
            view = view[:, ::-1]
        resized = tf.image.resize(view[None], (height, width), antialias=True)
        yield np.clip(np.rint(resized), 0, 255)


def byte_images(random, shape):
    return (view.astype(np.uint8) for view in views(random, shape))


def unit_images(random, shape):
    return (view / np.float32(255) for view in views(random, shape))


def signed_images(random, shape):
    return (2 * image - 1 for image in unit_images(random, shape))


def melodies(random, shape):
    """Yields six notes at a time, each with overtones and fading out."""
    times = np.arange(shape[1]) / SAMPLE_RATE
    while True:
        sound = random.normal(0, 0.002, times.shape)
        for _ in range(6):
            frequency = 440 * 2 ** (random.integers(-24, 18) / 12)
            age = times - random.uniform(0, times[-1])
            loudness = np.where(age > 0, np.exp(-3 * np.abs(age)), 0) * random.uniform(0.05, 0.2)
            for overtone in range(1, 5):
                sound += loudness * np.sin(2 * np.pi * frequency * overtone * times) / overtone
        yield sound.reshape(shape).astype(np.float32)


class Case(NamedTuple):
    model: str
    input: str
    shape: tuple[int, ...]
    output: str
    samples: Callable


CASES = {
    "selfie": Case(
        "production/selfie/model.pb", "input_1", (1, 256, 256, 3), "activation_10", unit_images
    ),
    "deeplab": Case(
        "production/deeplab/model.pb",
        "ImageTensor",
        (1, 513, 513, 3),
        "SemanticPredictions",
        byte_images,
    ),
    "ssd_tf1": Case(
        "production/ssd_tf1/model.pb",
        "Preprocessor/sub",
        (1, 256, 256, 3),
        "Postprocessor/convert_scores",
        signed_images,
    ),
    "ssd_tf2": Case(
        "production/ssd_tf2/model.pb",
        "StatefulPartitionedCall/map/TensorArrayV2Stack/TensorListStack",
        (1, 320, 320, 3),
        "StatefulPartitionedCall/Postprocessor/convert_scores",
        signed_images,
    ),
    "face_mask": Case(
        "corpus/face_mask_keras_frozen/face_mask_detection.pb",
        "data_1",
        (1, 260, 260, 3),
        "cls_branch_concat_1/concat",
        unit_images,
    ),
    "mini_xception": Case(
        "corpus/keras_mini_xception/fer2013_mini_XCEPTION.102-0.66.hdf5",
        "input_1",
        (1, 64, 64, 1),
        "predictions",
        signed_images,
    ),
    "fsrcnn": Case(
        "corpus/fsrcnn_x3_frozen/FSRCNN_x3.pb",
        "IteratorGetNext",
        (1, 96, 96, 1),
        "NCHW_output",
        unit_images,
    ),
    "basic_pitch": Case("corpus/basic_pitch/nmp", "input_2", (1, 43844, 1), "note", melodies),
}


def draw(case, seed, number):
    return list(itertools.islice(case.samples(np.random.default_rng(seed), case.shape), number))


def frozen(case):
    """Returns the GraphDef that both sides start from, and the names of its input and output."""
    shapes = {case.input: case.shape}
    model = ps.freeze(SHARED / case.model, inputs=case.input, outputs=case.output)
    model = ps.extract(model, input_shape=shapes)
    (fed,) = model.inputs.values()
    (fetched,) = model.outputs.values()
    return model.graph.to_graph_def(), model.tensor(fed).name, model.tensor(fetched).name


def by_the_converter(graph_def, fed, fetched, samples):
    spec = tf.TensorSpec(samples[0].shape, samples[0].dtype, fed.removesuffix(":0"))
    output = tf.TensorSpec(None, name=fetched)
    converter = tf.compat.v1.lite.TFLiteConverter(graph_def, [spec], [output])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample] for sample in samples)
    return converter.convert()


def by_tensorflow(graph_def, fed, fetched, samples):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        return [session.run(fetched, {fed: sample}) for sample in samples]


def cpu_seconds():
    """Returns the time of this process, and of the child in which LiteRT runs."""
    return time.process_time() + isolation.call_in_child(time.process_time)


class Measures(NamedTuple):
    error: float
    size: int
    milliseconds: float
    share_in_int8: float


def measure(data, samples, expected):
    """Runs a file on one thread. The error of labels is the share of them that differ."""
    interpreter = Interpreter(model_content=data, num_threads=1)
    interpreter.allocate_tensors()
    errors = []
    times = []
    for sample, wanted in zip(samples, expected, strict=True):
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], sample)
        start = time.thread_time()
        interpreter.invoke()
        times.append(time.thread_time() - start)
        actual = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
        errors.append(np.abs(actual - wanted) if wanted.dtype.kind == "f" else actual != wanted)
    operators = Network.parse(data).main.operators
    in_int8 = [op.output.dtype == "int8" for op in operators if op.kind in CONVOLUTIONS]
    return Measures(np.mean(errors), len(data), 1000 * np.median(times), np.mean(in_int8))


def row(name, case):
    graph_def, fed, fetched = frozen(case)
    calibrating = draw(case, 0, CALIBRATING_SAMPLES)
    held_out = draw(case, 1, HELD_OUT_SAMPLES)
    expected = by_tensorflow(graph_def, fed, fetched, held_out)
    theirs = measure(by_the_converter(graph_def, fed, fetched, calibrating), held_out, expected)

    feeds = {fed: np.stack(calibrating)}
    start = cpu_seconds()
    result = ps.export(graph_def, target="litert", outputs=fetched, quantize="int8", feeds=feeds)
    seconds = cpu_seconds() - start
    ours = measure(result.exported, held_out, expected)
    in_floats = ps.export(graph_def, target="litert", outputs=fetched, verify=False).exported
    floats = measure(in_floats, held_out, expected)
    return (
        f"| {name} | {ours.error:.2g} | {theirs.error:.2g} | {ours.error / theirs.error:.2f} "
        f"| {ours.size / theirs.size:.2f} | {ours.share_in_int8:.0%} "
        f"| {ours.milliseconds:.1f}, {theirs.milliseconds:.1f}, {floats.milliseconds:.1f} "
        f"| {seconds:.0f} |"
    )


def main():
    print(
        "| Model | Mean error | The converter's | Ratio of errors | Ratio of sizes "
        "| Convolutions in int8 | A run in ms: ours, the converter's, float | CPU seconds |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for name in sys.argv[1:] or CASES:
        with silenced():
            line = row(name, CASES[name])
        print(line, flush=True)


if __name__ == "__main__":
    main()
