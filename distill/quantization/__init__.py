"""Mapping arrays to a codebook and words, as well as the score needs."""
