"""Soft Actor-Critic (Haarnoja et al., 2018) in numpy, for simulators whose steps are expensive."""
