"""Functions that create and edit the entries of the test archive `mine`."""

import json
import shutil
from pathlib import Path

from helpers import (
    DATA,
    create_matching_policy,
    quantize_nearest,
)

from distill import archive
from distill.archive.store import CHECKSUM_FILE, compute_checksum

ENTRY_DIRECTORY = Path("mine/Matching-v0/good")


def add_entry(name="good", bits=5, noise=0.0, **options):
    policy = quantize_nearest(create_matching_policy(noise), bits)
    return archive.add(policy, "mine", name=name, episodes=50, **options)


def edit_entry_file(name, old, new, *, update_checksum):
    before = (ENTRY_DIRECTORY / name).read_bytes()
    assert old.encode() in before
    (ENTRY_DIRECTORY / name).write_bytes(after := before.replace(old.encode(), new.encode()))
    if update_checksum:
        checksums = (ENTRY_DIRECTORY / CHECKSUM_FILE).read_text()
        (ENTRY_DIRECTORY / CHECKSUM_FILE).write_text(
            checksums.replace(compute_checksum(before), compute_checksum(after))
        )


def copy_fixture_entry(name, **report_fields):
    directory = Path("mine/CartPole-v1", name)
    shutil.copytree(DATA / "version-1/archive/CartPole-v1/fixture", directory)
    report = json.loads((directory / "report.json").read_text())
    (directory / "report.json").write_text(json.dumps(report | report_fields))
