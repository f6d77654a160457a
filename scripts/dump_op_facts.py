"""Prints the op registry of the TensorFlow that runs it as a text OpList, one op a line. It runs on 1.4 too.

python scripts/dump_op_facts.py > protosurgeon/ops/registry.pbtxt
~/.cache/protosurgeon/runtimes/tf1.7/bin/python scripts/dump_op_facts.py > protosurgeon/targets/tf1.7.pbtxt
"""

import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.framework.op_def_pb2 import OpList

if tf.__version__.startswith("1."):
    from tensorflow.python import pywrap_tensorflow as c_api
else:
    from tensorflow.python.client import pywrap_tf_session as c_api


def main():
    registry = OpList.FromString(c_api.TF_GetBuffer(c_api.TF_GetAllOpList()))
    print(
        f"# The op registry of TensorFlow {tf.__version__} (Apache 2.0), from scripts/dump_op_facts.py."
    )
    for op in sorted(registry.op, key=lambda op: op.name):
        if op.name.lstrip("_").startswith("Mkl"):
            continue  # made at run time by some builds, never saved
        op.ClearField("summary")
        op.ClearField("description")
        if op.HasField("deprecation"):
            op.deprecation.ClearField("explanation")
        for part in (*op.input_arg, *op.output_arg, *op.attr):
            part.ClearField("description")
        print(
            text_format.MessageToString(
                OpList(op=[op]), as_one_line=True, use_short_repeated_primitives=True
            )
        )


if __name__ == "__main__":
    main()
