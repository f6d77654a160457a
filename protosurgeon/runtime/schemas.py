"""TensorFlow's own protobuf classes."""

from protosurgeon.runtime.private_api import importing_protobufs

with importing_protobufs():
    from tensorflow.core.example.example_pb2 import Example
    from tensorflow.core.framework.attr_value_pb2 import AttrValue, NameAttrList
    from tensorflow.core.framework.function_pb2 import FunctionDef, FunctionDefLibrary
    from tensorflow.core.framework.graph_pb2 import GraphDef
    from tensorflow.core.framework.node_def_pb2 import NodeDef
    from tensorflow.core.framework.op_def_pb2 import OpDef, OpList
    from tensorflow.core.framework.tensor_pb2 import TensorProto
    from tensorflow.core.framework.tensor_shape_pb2 import TensorShapeProto
    from tensorflow.core.framework.types_pb2 import DataType
    from tensorflow.core.framework.variable_pb2 import VariableDef
    from tensorflow.core.framework.versions_pb2 import VersionDef
    from tensorflow.core.protobuf.control_flow_pb2 import CondContextDef, WhileContextDef
    from tensorflow.core.protobuf.meta_graph_pb2 import (
        AssetFileDef,
        MetaGraphDef,
        SignatureDef,
        TensorInfo,
    )
    from tensorflow.core.protobuf.queue_runner_pb2 import QueueRunnerDef
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
    from tensorflow.core.protobuf.saved_object_graph_pb2 import (
        FunctionSpec,
        SavedObject,
        SavedObjectGraph,
    )
    from tensorflow.core.protobuf.saver_pb2 import SaverDef
    from tensorflow.core.protobuf.struct_pb2 import StructuredValue
    from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

__all__ = [
    "AssetFileDef",
    "AttrValue",
    "CondContextDef",
    "DataType",
    "Example",
    "FunctionDef",
    "FunctionDefLibrary",
    "FunctionSpec",
    "GraphDef",
    "MetaGraphDef",
    "NameAttrList",
    "NodeDef",
    "OpDef",
    "OpList",
    "QueueRunnerDef",
    "SavedModel",
    "SavedObject",
    "SavedObjectGraph",
    "SaverDef",
    "SignatureDef",
    "StructuredValue",
    "TensorInfo",
    "TensorProto",
    "TensorShapeProto",
    "TrackableObjectGraph",
    "VariableDef",
    "VersionDef",
    "WhileContextDef",
]
