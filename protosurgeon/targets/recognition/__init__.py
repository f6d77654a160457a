"""Recognizes the loops that are recurrent layers, for which ONNX has ops of its own."""
