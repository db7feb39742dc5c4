"""The PyTorch adapter. Only this folder and gradwire.torch import torch."""
