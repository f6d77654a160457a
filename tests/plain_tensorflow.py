"""Opens a written model with TensorFlow alone, runs it, and takes a training step.

As a script, for a fresh process: python plain_tensorflow.py FOLDER FEEDS.npz OUTPUT RESULT.npz
"""

import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf


@contextmanager
def opened(folder):
    """Yields a session, and a function from the name of a node or a tensor to the tensor."""
    config = tf.ConfigProto(allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default() as graph, tf.Session(config=config) as session:
        if Path(folder, "saved_model.pb").exists():
            tf.saved_model.load(session, ["serve"], str(folder))
        else:
            prefix = tf.train.latest_checkpoint(str(folder)) or str(Path(folder, "model"))
            saver = tf.train.import_meta_graph(f"{prefix}.meta")
            if saver:
                saver.restore(session, prefix)
            session.run([tf.local_variables_initializer(), tf.tables_initializer()])

        def tensor(name):
            return graph.get_tensor_by_name(name if ":" in name else f"{name}:0")

        yield session, tensor


def run(folder, outputs, feeds):
    with opened(folder) as (session, tensor):
        fetches = [tensor(name) for name in outputs]
        return session.run(fetches, {tensor(name): value for name, value in feeds.items()})


def main(folder, feeds_file, output, result_file):
    """Saves the output, and the variables before and after a step of gradient descent."""
    with opened(folder) as (session, tensor):
        feeds = {tensor(name): value for name, value in np.load(feeds_file).items()}
        variables = {variable.op.name: variable for variable in tf.global_variables()}
        found = {"output": session.run(tensor(output), feeds)}
        found |= {f"before/{name}": value for name, value in session.run(variables).items()}
        loss = tf.reduce_sum(tf.sin(tensor(output)))
        session.run(tf.train.GradientDescentOptimizer(0.1).minimize(loss), feeds)
        found |= {f"after/{name}": value for name, value in session.run(variables).items()}
    np.savez(result_file, **found)


if __name__ == "__main__":
    main(*sys.argv[1:])
