"""fp8, mxfp8 and nvfp4: linear layers whose operands are scaled into a narrow format at each call."""
