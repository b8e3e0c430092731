import logging
from pathlib import Path

import pytest
from helpers import create_matching_policy
from msgspec.structs import replace

import distill
from distill import DistillError, Format, Policy
from distill.simulation import seeds
from distill.storage.paths import UNFINISHED_REASON

pytestmark = pytest.mark.usefixtures("short_selection")


@pytest.mark.parametrize(
    "method", ["auto", "nearest", "feedback", "finetune", "evolve", "reinforce"]
)
def test_each_method_writes_a_checked_policy(cli, policy_path, method):
    done = cli(
        "quantize", policy_path, "--method", method, "--bits", 6, "-o", "small.json", "--json"
    )
    policy = Policy.load("small.json")
    assert done.status == 0 and policy.bits == 6
    assert policy.scores["numpy"].mean == done.json["mean"]
    assert done.json["drop"]["other"]["first_seed"] == done.json["seeds"]["first"]
    if method == "auto":
        assert policy.origin.history == ("feedback",)


def test_what_is_pruned_leaves_the_file(cli, policy_path):
    options = ("--no-k", "--keep-eigenvalues", 2, "--max-drop", "20%", "--method", "feedback")
    assert cli("quantize", policy_path, *options, "-o", "small.json").status == 0
    source = distill.emit("small.json")
    assert "K" not in source and "reshape(3, 2)" in source


def test_after_a_failed_check_the_next_method_is_checked_on_new_seeds():
    result = distill.quantize(create_matching_policy(noise=0.5), min_score=8.8)
    assert result.passed and "evolve" in result.policy.origin.history
    assert result.report.seeds.first > seeds.get_check_seed(0, 0)


def test_a_drop_above_the_limit_exits_1_with_a_marked_file(cli, policy_path):
    status, _, err = cli(
        "quantize", policy_path, "--keep-inputs", 1, "--method", "feedback", "-o", "p.json"
    )
    assert status == 1 and "drop" in err and "--bits" in err
    assert not Path("p.json").exists() and Policy.load("p.unverified.json").unverified


def test_a_directory_gives_its_full_precision_policy_to_quantize_and_compare():
    entry, options = "CartPole-v1/eigen-5bit", {"max_drop": "50%"}
    assert distill.quantize(entry, method="nearest", **options).report.full_bytes == 288
    table = distill.compare(
        entry, bits=[8], methods=["nearest"], episodes=2, min_score=99, **options
    )
    assert table.rows[0].bits is None


def test_a_runs_policy_is_not_replaced_beside_its_report(cli, assert_usage_error):
    cli("run", "Matching-v0", "--steps", 3000, "--min-score", 0, "--max-drop", 9, "-o", "out")
    assert_usage_error(
        "quantize",
        "out/full.json",
        "-o",
        "out/policy.json",
        "--force",
        expected_message="Choose another name",
    )


def test_evolution_keeps_the_chosen_decimals():
    options = {
        "bits": Format(5, decimals=1),
        "method": "evolve",
        "max_drop": "20%",
        "steps": 60_000,
    }
    result = distill.quantize(create_matching_policy(0.5), **options)
    assert (
        "evolve" in result.policy.origin.history
        and result.policy.trainable_layers[0].A.decimals == 1
    )


@pytest.mark.parametrize(("method", "partial_bits"), [("evolve", 5), ("reinforce", None)])
def test_an_interrupted_quantize_keeps_its_latest_policy_and_resumes(
    policy_path, method, partial_bits, caplog
):
    def interrupt(status):
        if status.activity.startswith(("evolution", "PPO")):
            raise KeyboardInterrupt

    options = {"method": method, "steps": 12_000, "max_drop": "50%"}
    with pytest.raises(KeyboardInterrupt, match=r"small\.partial\.json"):
        distill.quantize(policy_path, "small.json", listener=interrupt, **options)
    # PPO leaves the rows that it has not yet retrained for rounding at full precision.
    partial_policy = Policy.load("small.partial.json")
    assert partial_policy.unverified and partial_policy.bits == partial_bits
    with pytest.raises(DistillError, match="--resume"):
        distill.quantize(policy_path, "small.json")
    caplog.set_level(logging.INFO, "distill")
    result = distill.quantize(policy_path, "small.json", resume=True, **options)
    assert result.passed and result.policy.bits == 5 and "Starting feedback" not in caplog.text
    assert sorted(path.name for path in Path().iterdir()) == ["full.json", "small.json"]


def test_a_partial_policy_without_a_checkpoint_is_quantized_again(policy_path):
    unfinished = replace(create_matching_policy(0.01), unverified=UNFINISHED_REASON)
    unfinished.append_history("reinforce").save("small.partial.json")
    result = distill.quantize(
        policy_path, "small.json", method="feedback", max_drop="50%", resume=True
    )
    assert result.policy.bits == 5 and result.policy.origin.history == ("reinforce", "feedback")
