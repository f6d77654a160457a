"""The values of the options that are a choice."""

from typing import Literal, TypeAlias

Format: TypeAlias = Literal["pb", "pbtxt", "meta", "checkpoint", "saved-model", "npz"]
Combination: TypeAlias = Literal["sum", "mean", "max", "concat"]
Quantization: TypeAlias = Literal["float16", "int8"]
ExportQuantization: TypeAlias = Literal["float16", "dynamic", "int8"]
IntegerDtype: TypeAlias = Literal["int8", "uint8"]
Precision: TypeAlias = Literal["float16", "float32"]
CostName: TypeAlias = Literal["multiply-adds", "weights", "activations", "time"]
Layout: TypeAlias = Literal["nhwc", "NHWC"]
TargetName: TypeAlias = Literal[
    "unity",
    "barracuda",
    "unity-tfsharp",
    "tf1.4",
    "tf1.7",
    "tf1.13",
    "tf1.15",
    "android",
    "litert",
    "onnx",
]
