"""The parts of a saved file: its container, arrays, plain values and model description."""
