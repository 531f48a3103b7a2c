"""A formula model in PyTensor and PyMC: its likelihood as one graph, and its ``pm.Model``."""
