"""Exports a trained policy as an ONNX file."""
