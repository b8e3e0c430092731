"""Scoring emitted files in Gymnasium itself, and applying the acceptance criteria."""
