import json
import shutil
from functools import partial
from pathlib import Path

import environments
import pytest
from gymnasium import spaces
from helpers import DATA, create_matching_policy
from training_helpers import SeedNoiseEnv, create_constant_policy, create_interrupting_listener

import distill
from distill import DistillError, Learning, Policy
from distill.training.state import Snapshot, StageRecord, StageSpec, StageState, TrainingState


@pytest.mark.parametrize("method", ["ppo", "evolve"])
@pytest.mark.parametrize("error_type", [KeyboardInterrupt, RuntimeError])
def test_an_interrupted_run_keeps_its_best_and_resumes(method, error_type):
    def interrupt(status):
        if status.score is not None:
            raise error_type

    learning = Learning(method, steps=110_000)
    with pytest.raises(error_type):
        distill.train("Heater-v0", "full.json", learning=learning, listener=interrupt)
    assert Policy.load("full.partial.json").family == ("mlp" if method == "ppo" else "eigen")
    with pytest.raises(DistillError, match="--resume"):
        distill.train("Heater-v0", "full.json", learning=learning)
    with pytest.raises(DistillError, match="another task, model, teacher or seed"):
        distill.train("Heater-v0", "full.json", learning=learning, seed=1, resume=True)
    updates = []
    distill.train("Heater-v0", "full.json", learning=learning, resume=True, listener=updates.append)
    assert next(update for update in updates if update.done).score is not None
    assert [path.name for path in Path().iterdir()] == ["full.json"]
    assert distill.evaluate("full.json").solved


def read_state():
    return json.loads(Path("full.checkpoint.json").read_text())["state"]


def interrupt_finetuning(score_count, steps=None, **options):
    learning = Learning(steps=steps, start=create_constant_policy(SeedNoiseEnv, -0.9))
    with pytest.raises(KeyboardInterrupt):
        listener = create_interrupting_listener(score_count)
        distill.train(SeedNoiseEnv, "full.json", learning=learning, listener=listener, **options)
    return learning


def test_with_incomparable_scores_the_partial_policy_is_the_latest():
    interrupt_finetuning(25, 30_000)
    policy = Policy.load("full.partial.json")
    assert json.loads(policy.to_json())["layers"] == read_state()["stage"]["latest"]["layers"]
    assert policy.act([1.0]) > 0


def test_the_partial_policy_is_never_just_a_copy_of_the_start():
    start, noisy = (
        Snapshot(9.0, create_matching_policy()),
        Snapshot(5.0, create_matching_policy(0.5)),
    )
    stage = StageState(1000, best_snapshots=[noisy], latest=noisy.policy)
    history = [StageRecord(StageSpec("ppo", "", 1), 9.0)]
    assert TrainingState(best=start, stage=stage).best_policy == noisy.policy
    assert TrainingState(history, start, stage=stage).best_policy == start.policy


def test_finetuning_resumed_without_its_steps_can_be_resumed_again():
    interrupt_finetuning(2, 3000)
    while read_state()["spec"]["algorithm"] == "refine":
        learning = interrupt_finetuning(5, resume=True)
    assert distill.train(SeedNoiseEnv, "full.json", learning=learning, resume=True).act([1.0]) > 0


def test_resuming_after_the_observation_size_changed_is_refused():
    def create_env(size):
        return environments.RandomObservationEnv(spaces.Box(-2, 2, (size,)), spaces.Discrete(2))

    with pytest.raises(KeyboardInterrupt):
        distill.train(partial(create_env, 4), "full.json", listener=create_interrupting_listener(1))
    with pytest.raises(DistillError, match=r"environment has changed.*observations"):
        distill.train(partial(create_env, 3), "full.json", resume=True)


def test_an_interrupted_run_of_release_0_5_resumes_from_its_best_policy():
    shutil.copytree(DATA / "interrupted-0.5", "out")
    recovered = Policy.load("out/full.partial.json")
    # One step cannot train a policy, so only the recovered one can pass.
    result = distill.run(
        "Matching-v0", "out", learning=Learning(steps=1), max_drop="10%", resume=True
    )
    assert result.passed and result.report.solved and not list(Path("out").glob("*checkpoint*"))
    assert result.report.mean >= distill.evaluate(recovered).mean - 0.5


def test_a_recovered_policy_of_another_task_is_refused():
    shutil.copytree(DATA / "interrupted-0.5", "out")
    with pytest.raises(DistillError, match="belongs to another task"):
        distill.run("Heater-v0", "out", resume=True)
