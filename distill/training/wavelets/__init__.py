"""Linear value functions on adaptive wavelet bases (Beukman et al., arXiv 2204.11842)."""
