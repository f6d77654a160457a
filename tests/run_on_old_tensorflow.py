"""Runs GraphDefs on TensorFlow 1, whose import takes far longer than any one of them.

Each line of the input is a JSON list: GRAPH, FEEDS.npz, RESULT.npz and the outputs. Each line of
the output is JSON too: the error that TensorFlow raised, or null.
"""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf


def run(graph_file, feeds_file, result_file, *outputs):
    with tf.Graph().as_default():
        tf.import_graph_def(tf.GraphDef.FromString(Path(graph_file).read_bytes()), name="")
        with tf.Session() as session:
            values = session.run(outputs, dict(np.load(feeds_file)))
    np.savez(result_file, *values)


for line in sys.stdin:
    failure = None
    try:
        run(*json.loads(line))
    except Exception as error:
        failure = f"{type(error).__name__}: {error}"
    print(json.dumps(failure), flush=True)
