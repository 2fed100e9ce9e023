"""Blocks and arrays that stay on a PyTorch device."""
