"""The ONNX graphs: loops and branches, written directly, around pieces that PyTorch has traced."""
