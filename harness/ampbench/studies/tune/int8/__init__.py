"""`tune -p int8`: the settings and the fp32 layers with which an ONNX graph keeps its predictions in int8."""
