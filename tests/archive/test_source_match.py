import shutil
import zlib
from pathlib import Path

from archive_helpers import ENTRY_DIRECTORY, edit_entry_file
from helpers import (
    DATA,
    ROOT,
)

import distill
from distill import archive, files


def test_a_version_1_archive_verifies_after_a_template_change_unless_it_was_edited(monkeypatch):
    shutil.copytree(ROOT / "templates", "templates")
    with Path("templates/numpy/skeleton.j2").open("a") as skeleton:
        skeleton.write("NEW_CONSTANT = 1\n")
    shutil.copytree(DATA / "version-1/archive/CartPole-v1/fixture", ENTRY_DIRECTORY)
    monkeypatch.setattr(files, "get_resource_directory", Path)
    assert "NEW_CONSTANT" in distill.emit(ENTRY_DIRECTORY)
    assert archive.verify(root="mine")[0].problem is None
    edit_entry_file("policy.py", "0.767", "0.768", update_checksum=True)
    assert "not the code that distill generates" in archive.verify(root="mine")[0].problem


def test_the_templates_of_release_0_5_generate_that_releases_code():
    expected_checksums = {
        "eigen": 440993825,
        "linear": 683485975,
        "mlp": 889086551,
        "wavelet": 2848083480,
        "fourier": 3115690948,
    }
    style = distill.Style(templates=ROOT / "distill/archive/templates/0.5")
    for family, expected in expected_checksums.items():
        source = distill.emit(DATA / f"version-1/{family}.json", target=style)
        assert zlib.crc32(source.split('"' * 3, 2)[2].encode()) == expected, family
