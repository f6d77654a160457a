"""Writes .onnx files that Unity's importers read as onnxruntime does.

`pitfalls` defines what it is for an importer to refuse or misread an operation. `sentis` and
`barracuda` list such pitfalls with their remedies, and `both` has those that the two share.
"""
