import html
import shutil
from pathlib import Path

import pytest
from archive_helpers import add_entry, copy_fixture_entry
from helpers import (
    ROOT,
)

from distill import DistillError, archive
from distill.archive import overview
from distill.storage import plots


def test_add_replaces_an_earlier_releases_plot_but_not_a_users():
    Path("mine").mkdir()
    shutil.copy(ROOT / "generated/README.md", "mine")
    Path("mine/scores.png").write_bytes(plots.encode_png(plots.Figure((6.4, 4.8))))
    with pytest.raises(DistillError, match=r"scores\.png was not written by distill"):
        add_entry()
    Path("mine/scores.png").write_bytes(plots.encode_png(plots.Figure((3.6 * 3, 2.6 * 7))))
    assert add_entry()[1].name == "Matching-v0/good"


def test_the_readme_omits_an_old_entrys_secrets():
    copy_fixture_entry("old", env_args={"api_key": "hunter2", "xml_file": "/home/ada/arm.xml"})
    text = html.unescape(overview.render_readme(Path("mine"), archive.entries("mine")))
    assert "(api_key=<withheld> xml_file=.../arm.xml#" in text
