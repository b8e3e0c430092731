"""Searching over architectures, inputs and bit widths for a small policy."""
