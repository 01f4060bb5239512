"""What inference engines share: a model's ONNX graph, and the commands that time and check it."""
