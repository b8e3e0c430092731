"""Rendered source: its literals, custom templates, and the score that its header quotes."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from helpers import (
    DATA,
    ROOT,
    create_random_policy,
    create_vector_task,
    quantize_nearest,
)
from languages import (
    record_observations,
)
from msgspec.structs import replace

import distill
from distill import DistillError, Policy, Style
from distill.api.emit import attach_score
from distill.codegen.render import render
from distill.codegen.targets import TARGETS
from distill.policy.provenance import Environment, Score
from distill.simulation.task import Task

SCORE = Score(-123.4, (-130.0, -120.0), 100, 0, 0)


def test_float_literals_round_trip():
    policy, namespace = create_random_policy(create_vector_task(spaces.Discrete(3))), {}
    exec(render(policy, Style()), namespace)
    np.testing.assert_array_equal(namespace["B"], policy.parameters[0, "B"])
    initializer = re.search(
        r"policy_B\[\d+\] POLICY_FLASH = \{([^}]*)\}", render(policy, Style("c"))
    )[1]
    c_values = np.float32(
        [text.strip().rstrip("f") for text in initializer.split(",") if text.strip()]
    )
    np.testing.assert_array_equal(c_values, np.float32(policy.parameters[0, "B"]).ravel())


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("family", ["eigen", "linear"])
@pytest.mark.parametrize("bits", [None, 5])
def test_files_contain_no_dead_code(family, bits, target):
    task, observations = record_observations("Pendulum-v1")
    policy = create_random_policy(task, family)
    if family == "eigen" and bits:
        policy = policy.with_parameters({(0, "K"): np.zeros(6)})
    source = render(quantize_nearest(policy, bits), Style(target), np.array(observations))
    pattern = r"^(?:def|function|const|static \w+ \w+|#define) (\w+)|^([A-Z_]+) ="
    names = {"".join(match) for match in re.findall(pattern, source, re.MULTILINE)}
    interface = {"policy", "POLICY_INPUTS", "POLICY_ACTIONS", "POLICY_OBS_SHIFTS"}
    for name in names - interface - {"POLICY_ACTION_SHIFTS"}:
        assert len(re.findall(rf"\b{name}\b", source)) > 1, name
    assert bool(re.search(r"\b(policy_)?K\b", source)) == (family == "eigen" and not bits)


def test_custom_templates_override_only_their_own_files():
    policy = create_random_policy(Task.open("Pendulum-v1"))
    Path("custom/js").mkdir(parents=True)
    skeleton = Path("custom/js/skeleton.j2")
    skeleton.write_text((ROOT / "templates/js/skeleton.j2").read_text() + "// {{ policy.bytes }}\n")
    assert (
        render(policy, Style("js", templates="custom")) == render(policy, Style("js")) + "// 120\n"
    )
    skeleton.write_text("\n{% if %}")
    with pytest.raises(DistillError, match=r"js/skeleton\.j2, line 2"):
        render(policy, Style("js", templates="custom"))


@pytest.fixture
def scored_policy():
    task = Task.open("Pendulum-v1")
    return attach_score(create_random_policy(task), SCORE, [], Style(), task)


def test_a_score_is_retained_after_saving_and_renaming(scored_policy):
    scored_policy.save("policy.json")
    assert Policy.load("policy.json") == scored_policy
    assert "score_digests" not in Path("policy.json").read_text()  # version 1 has no such field
    assert "Score: -123.4" in distill.emit("policy.json", target=Style(name="walker"))


@pytest.mark.parametrize("target", ["python", "js", "c", "c-integer"])
def test_another_target_does_not_quote_the_score(scored_policy, target):
    assert "-123.4" not in distill.emit(scored_policy, target=target)


def test_an_edited_weight_score_or_task_is_not_scored(scored_policy):
    document = json.loads(scored_policy.to_json())
    document["layers"][0]["B"]["values"][0] += 1
    for edited in (
        Policy.from_json(json.dumps(document)),
        replace(scored_policy, scores={"numpy": replace(SCORE, mean=-121.0)}),
        replace(scored_policy, env=Environment("Pendulum-v1", {"g": 1.0})),
    ):
        assert "Score: not measured" in distill.emit(edited)


def test_a_changed_macro_is_not_scored(scored_policy):
    macros = (ROOT / "templates/numpy/layers.j2").read_text()
    Path("custom/numpy").mkdir(parents=True)
    for text, is_scored in ((macros, True), (macros.replace("E.sort()", "E *= -1"), False)):
        Path("custom/numpy/layers.j2").write_text(text)
        assert (
            "-123.4" in distill.emit(scored_policy, target=Style(templates="custom"))
        ) == is_scored


def test_a_score_without_a_digest_is_kept_but_not_quoted():
    policy = Policy.load(next((DATA / "version-1/archive").glob("*/*/policy.json")))
    assert policy.scores and Policy.from_json(policy.to_json()).scores == policy.scores
    assert "Score: not measured" in distill.emit(policy)
