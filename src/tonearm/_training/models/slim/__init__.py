"""TF-Slim's networks in PyTorch, with weights from their checkpoints.

timm's and torchvision's networks of the same names have fixed widths, and most of them pad, pool
or stride otherwise than Slim's. These are made of PyTorch's layers instead, and each layer takes
its size from the shape of its variable.
"""
