"""Runs a GraphDef on TensorFlow 1.

Usage: python run_on_old_tensorflow.py GRAPH FEEDS.npz RESULT.npz OUTPUT...
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

graph_file, feeds_file, result_file, *outputs = sys.argv[1:]
tf.import_graph_def(tf.GraphDef.FromString(Path(graph_file).read_bytes()), name="")
values = tf.Session().run(outputs, dict(np.load(feeds_file)))
np.savez(result_file, *values)
