"""Certified policies in a directory: `<root>/<env id>/<name>/`."""

from distill.archive.addition import add
from distill.archive.entry import Entry, entries, frontier
from distill.archive.verification import Verification, verify

__all__ = ["Entry", "Verification", "add", "entries", "frontier", "verify"]
