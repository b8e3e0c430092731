import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import list_file_names

from distill import DistillError, files
from distill.storage.paths import lock_directory, lock_output_directory, lock_path

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs symlinks, FIFOs and file modes")


def test_a_device_is_written_to_without_a_lock_file():
    controller, terminal = os.openpty()
    with lock_path(os.ttyname(terminal)):
        files.write_atomically(os.ttyname(terminal), "text")
    assert os.read(controller, 4) == b"text"
    os.close(terminal)
    os.close(controller)


def test_cleanup_removes_only_distills_temporary_and_lock_files():
    user_files = [".distill-lock", ".job.lock", ".notes.20240131.partial", ".q.json.lock", "job/a"]
    for name in [*user_files, ".distill-0123456789abcdef.partial"]:
        files.write_atomically(Path("out", name), "mine")
    with lock_output_directory(Path("out")), lock_path("out/q.json"):
        pass
    assert [Path("out", name).read_text() for name in user_files] == ["mine"] * 5
    assert len(list_file_names("out")) == 5


def test_a_second_writer_is_rejected_during_and_after_the_first():
    Path("link.json").symlink_to("q.json")
    with lock_path("q.json", force=False):
        for name in ("q.json", "link.json"):
            with pytest.raises(DistillError, match="Another distill job"), lock_path(name):
                pass
        files.write_atomically("q.json", "first")
    with pytest.raises(DistillError, match="already exists"), lock_path("q.json", force=False):
        pass
    assert list_file_names() == ["link.json", "q.json"]


def test_the_lock_stays_exclusive_while_its_file_is_unlinked_and_recreated():
    counter = Path("counter")
    counter.write_text("0")

    def increment_counter(_):
        with lock_directory(Path(), timeout=600):
            value = int(counter.read_text())
            time.sleep(0.001)
            counter.write_text(str(value + 1))

    with ThreadPoolExecutor(8) as executor:
        list(executor.map(increment_counter, range(200)))
    assert counter.read_text() == "200" and list_file_names() == ["counter"]
