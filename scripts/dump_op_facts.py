"""Prints the op registry of the TensorFlow that runs it, as a text OpList with one op a line.

    python scripts/dump_op_facts.py > protosurgeon/ops/registry.pbtxt

It runs on TensorFlow 1.4 and later, so the Python of an old runtime gives that target's file.
"""

import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.framework.op_def_pb2 import OpList

if tf.__version__.startswith("1."):
    from tensorflow.python import pywrap_tensorflow as c_api
else:
    from tensorflow.python.client import pywrap_tf_session as c_api


def strip_documentation(op):
    op.ClearField("summary")
    op.ClearField("description")
    if op.HasField("deprecation"):
        op.deprecation.ClearField("explanation")
    for part in (*op.input_arg, *op.output_arg, *op.attr):
        part.ClearField("description")


def as_line(op):
    message = OpList(op=[op])
    return text_format.MessageToString(
        message, as_one_line=True, use_short_repeated_primitives=True
    )


def main():
    registry = OpList.FromString(c_api.TF_GetBuffer(c_api.TF_GetAllOpList()))
    source = f"TensorFlow {tf.__version__} (Apache 2.0)"
    print(f"# The op registry of {source}, from scripts/dump_op_facts.py.")
    for op in sorted(registry.op, key=lambda op: op.name):
        if op.name.lstrip("_").startswith("Mkl"):
            continue  # Some builds make these at run time, and no file holds one.
        strip_documentation(op)
        print(as_line(op))


if __name__ == "__main__":
    main()
