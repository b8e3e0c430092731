"""Learners, which see only a policy and a simulator, and the strategies that choose them."""
