"""Writes .onnx files.

`translation` applies the `mappings` to each node, and gives the graph that `ir` defines. `layout`
and `fusion` improve that graph, and `encoding` turns it into bytes.
"""
