"""A policy as an ONNX file."""
