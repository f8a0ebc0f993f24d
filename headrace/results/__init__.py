"""What users take away from a run: curves, a video, an ONNX file."""
