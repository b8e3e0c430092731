"""A policy as plain data: arrays, layers, spaces, and the file that stores them."""
