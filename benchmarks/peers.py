"""Does each job as people do it with TensorFlow's own tools.

    python benchmarks/peers.py TOOL OUTPUT INPUT...

Prints the seconds that the job took once TensorFlow was imported.
"""

import json
import sys
import time
from pathlib import Path

import tensorflow.compat.v1 as tf

RECIPE = b"""
    strip_unused_nodes
    remove_nodes(op=Identity, op=CheckNumerics)
    fold_constants(ignore_errors=true)
    fold_batch_norms
    fold_old_batch_norms
    merge_duplicate_nodes
"""


def read(path):
    return tf.GraphDef.FromString(Path(path).read_bytes())


def ends_of(path):
    """Returns a model's input, its dtype and the outputs. A shared model names its own."""
    case = Path(path).with_name("case.json")
    if not case.exists():
        return "x", tf.float32, ["y"]
    facts = json.loads(case.read_text())
    return facts["input"], tf.as_dtype(facts["dtype"]), facts["outputs"]


def merge(output, *inputs):
    with tf.Graph().as_default() as graph:
        for index, path in enumerate(inputs):
            tf.import_graph_def(read(path), name=f"model_{index}")
    Path(output).write_bytes(graph.as_graph_def().SerializeToString())


def frozen_saved_model(path):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    loaded = tf.saved_model.load_v2(path)
    frozen = convert_variables_to_constants_v2(loaded.signatures["serving_default"])
    return frozen.graph.as_graph_def()


def frozen_checkpoint(path):
    with tf.Graph().as_default() as graph, tf.Session() as session:
        saver = tf.train.import_meta_graph(f"{path}/model.meta", clear_devices=True)
        saver.restore(session, f"{path}/model")
        return tf.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])


def freeze(output, path):
    is_saved_model = Path(path, "saved_model.pb").exists()
    frozen = frozen_saved_model(path) if is_saved_model else frozen_checkpoint(path)
    Path(output).write_bytes(frozen.SerializeToString())


def ensemble(output, *inputs):
    with tf.Graph().as_default() as graph, tf.Session() as session:
        x = tf.placeholder(tf.float32, [None, 224, 224, 3], name="x")
        terms = []
        for index, path in enumerate(inputs):
            scope = f"model_{index}"
            saver = tf.train.import_meta_graph(
                f"{path}/model.meta", clear_devices=True, import_scope=scope, input_map={"x:0": x}
            )
            saver.restore(session, f"{path}/model")
            terms.append(graph.get_tensor_by_name(f"{scope}/y:0") / len(inputs))
        tf.add_n(terms, name="y")
        tf.train.Saver().save(session, f"{output}/model")


def optimize_for_inference(output, path):
    from tensorflow.python.tools.optimize_for_inference_lib import optimize_for_inference

    name, dtype, outputs = ends_of(path)
    result = optimize_for_inference(read(path), [name], outputs, dtype.as_datatype_enum)
    Path(output).write_bytes(result.SerializeToString())


def transform_graph(output, path):
    from tensorflow.python.util._pywrap_transform_graph import TransformGraphWithStringInputs

    name, _, outputs = ends_of(path)
    ends = [name.encode(), ",".join(outputs).encode()]
    result = TransformGraphWithStringInputs(Path(path).read_bytes(), *ends, RECIPE)
    Path(output).write_bytes(result)


def litert(output, path):
    converter = tf.lite.TFLiteConverter.from_frozen_graph(path, ["x"], ["y"])
    Path(output).write_bytes(converter.convert())


def strip_defaults(output, path):
    """Strips default attrs, which is as near as TensorFlow comes to an export for old runtimes."""
    from tensorflow.python.framework.meta_graph import strip_graph_default_valued_attrs

    meta = tf.MetaGraphDef(graph_def=read(path))
    strip_graph_default_valued_attrs(meta)
    Path(output).write_bytes(meta.graph_def.SerializeToString())


TOOLS = {
    "merge": merge,
    "freeze": freeze,
    "ensemble": ensemble,
    "optimize_for_inference": optimize_for_inference,
    "transform_graph": transform_graph,
    "litert": litert,
    "strip_defaults": strip_defaults,
}


def main(tool, output, *inputs):
    start = time.perf_counter()
    TOOLS[tool](output, *inputs)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
