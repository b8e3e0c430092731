"""Readers for pickle and torch files that execute nothing."""
