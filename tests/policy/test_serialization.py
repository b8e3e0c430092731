"""Saving and loading policy files, valid and corrupt."""

import copy
import json
import random
from pathlib import Path

import numpy as np
import pytest
from helpers import DATA, FAMILIES, create_random_policy, quantize_nearest

from distill import DistillError, Policy, Style, files
from distill.codegen.render import render
from distill.simulation.task import Task

FIXTURES = DATA / "version-1"


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("bits", [None, 3])
def test_save_and_load_round_trip(family, bits):
    policy = quantize_nearest(create_random_policy(Task.open("MountainCar-v0"), family), bits)
    policy.save("policy.json")
    assert Policy.load("policy.json") == policy


@pytest.mark.parametrize("family", FAMILIES)
def test_version_1_files_always_open_and_act_the_same(family):
    policy = Policy.load(FIXTURES / f"{family}.json")
    expected = json.loads((FIXTURES / "expected.json").read_text())[family]
    assert (policy.family, policy.bytes) == (family, expected["bytes"])
    np.testing.assert_allclose(
        policy.compute_outputs(np.array(expected["states"])), expected["outputs"]
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_byte_order_marks_utf16_and_crlf_are_accepted(encoding):
    text = (FIXTURES / "eigen.json").read_text()
    Path("POLICY.JSON").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert Policy.load("POLICY.JSON") == Policy.from_json(text)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text[:200], "damaged or is not JSON"),
        (lambda text: "", "damaged or is not JSON"),
        (lambda text: "[]", "not a distill policy"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "version 99.*Upgrade"),
        (lambda text: text.replace('"kind": "eigen"', '"kind": "exec"'), "damaged.*exec"),
        (lambda text: text.replace('"values": [', '"values": [NaN, ', 1), "damaged"),
        (lambda text: text.replace('"0x', '"0x7', 1), "is not a word"),
        (lambda text: "[" * 100_000, "nested too deeply"),
    ],
)
def test_bad_files_are_rejected_with_the_cause(corrupt, message):
    Path("bad.json").write_text(corrupt((FIXTURES / "eigen.json").read_text()))
    with pytest.raises(DistillError, match=message):
        Policy.load("bad.json")


def test_oversized_files_are_rejected():
    with Path("huge.json").open("wb") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)
    with pytest.raises(DistillError, match="limit of 128 MB"):
        Policy.load("huge.json")


def iterate_fields(node):
    for key in node if isinstance(node, dict) else range(min(len(node), 6)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iterate_fields(node[key])


@pytest.mark.parametrize("family", FAMILIES)
def test_any_altered_field_loads_and_works_or_is_rejected(family, resource_limits):
    rng, original = random.Random(0), json.loads((FIXTURES / f"{family}.json").read_text())
    values = [None, 0, -1, 1, 2, 63, 10**9, 10**30, 0.5, float("inf"), "", "x", [], [0], [[1]], {}]
    rejection_count = 0
    for _ in range(400):
        document = copy.deepcopy(original)
        parent, key = rng.choice(list(iterate_fields(document)))
        parent[key] = rng.choice(values)
        if rng.random() < 0.2:
            del parent[key]
        try:
            policy = Policy.from_json(json.dumps(document))
        except DistillError:
            rejection_count += 1
            continue
        assert policy.compute_outputs(np.zeros(policy.widths[0])).shape == (
            policy.action_space.size,
        )
        compile(render(policy, Style()), "policy.py", "exec")
    assert 200 < rejection_count < 400


def test_a_failed_write_keeps_the_old_file(monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    Path("policy.json").write_text("old")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(DistillError, match="No space left"):
        Policy.load(FIXTURES / "eigen.json").save("policy.json")
    assert [path.read_text() for path in Path().iterdir()] == ["old"]
