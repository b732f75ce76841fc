"""ONNX files as models. Reading one needs no PyTorch."""
