import pytest
import torch
from gymnasium import spaces
from helpers import create_vector_task
from import_helpers import (
    ASYMMETRIC_BOX,
    UNIT_BOX,
    assert_emitted_actions,
    assert_same_actions,
    import_policy,
    import_with_spaces,
)
from torch import nn

from distill import DistillError

MATRIX = torch.tensor([[1.0, -1.5], [-1.0, 1.5]])
ACTOR = {"0.weight": MATRIX, "0.bias": torch.tensor([0.1, 0.0])}
MEAN, STD = torch.tensor([500.0, 501.0]), torch.tensor([14.0, 21.0])
SKRL = {"running_mean": MEAN, "running_variance": (STD / 9) ** 2, "current_count": torch.ones(())}
RSL_RL = {"_mean": MEAN[None], "_var": STD[None] ** 2, "_std": STD[None], "count": torch.ones(())}


def import_checkpoint(checkpoint, *task, **options):
    torch.save(checkpoint, "agent.pt")
    return import_policy("agent.pt", *task, **options)


def standardize_observation(x):
    return (x - MEAN) / STD


def standardize_and_clip(x):
    return (9 * standardize_observation(x)).clamp(-5, 5)


@pytest.mark.parametrize(
    ("checkpoint", "network", "normalize"),
    [
        ({"policy": ACTOR, "state_preprocessor": SKRL}, None, standardize_and_clip),
        (
            {"policy": ACTOR, "state_preprocessor": SKRL, "value_preprocessor": SKRL},
            "policy",
            standardize_and_clip,
        ),
        (
            {"mu": ACTOR, "running_mean_std": {"running_mean": MEAN, "running_var": STD**2 / 81}},
            None,
            standardize_and_clip,
        ),
        (
            {"model": {"actor": ACTOR, "std": STD, "actor_obs_normalizer": RSL_RL}, "iter": 5},
            "model.actor",
            lambda x: (x - MEAN) / (STD + 0.01),
        ),
        ((ACTOR, MEAN, STD**2), None, standardize_observation),
        (
            {"a": ACTOR, "obs_mean": MEAN.tolist(), "obs_var": (STD**2).tolist()},
            None,
            standardize_observation,
        ),
        (
            {"actor_critic": {"actor": ACTOR, "obs_rms": {"mean": MEAN, "std": STD}}},
            "actor_critic.actor",
            standardize_observation,
        ),
    ],
)
def test_statistics_in_a_checkpoint_are_applied(checkpoint, network, normalize):
    def predict(observation):
        return (MATRIX @ normalize(torch.tensor(observation)) + ACTOR["0.bias"]).argmax()

    assert_same_actions(import_checkpoint(checkpoint, network=network), predict)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"obs_mean": MEAN}, "obs_mean"),
        ({"shift": MEAN.tolist()}, "shift"),
        ({"std": STD}, "has std"),
        ({"obs_scale": 0.1}, "obs_scale"),
        ({"a": {"b": {"c": {"d": [{"gain": STD}]}}}}, "gain"),
        ({"mean_value": MEAN}, "mean_value"),
        ({"policy.input_bias": MEAN}, "input_bias"),
        ({"policy.1.weight": STD, "policy.1.bias": MEAN}, "1.weight"),
        ({"encoder": ACTOR}, "network encoder"),
        ({"config": {"normalize_obs": True}}, "normalize_obs.*statistics are missing"),
        ({"obs_a": RSL_RL, "obs_b": RSL_RL}, "several sets"),
        ({"obs_mean": MEAN, "obs_std": STD / 50}, "without their clip"),
    ],
)
def test_entries_that_could_change_the_action_are_rejected(entries, message):
    with pytest.raises(DistillError, match=message):
        import_checkpoint({"policy": ACTOR, **entries}, network="policy")


@pytest.mark.parametrize("arrays", [(STD**2, MEAN), (MEAN, STD)], ids=["swapped", "ambiguous"])
def test_unnamed_arrays_must_match_the_observations(arrays):
    with pytest.raises(DistillError, match="unnamed arrays"):
        import_checkpoint((ACTOR, *arrays))


def test_metadata_and_training_networks_are_ignored():
    layer = torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(layer.parameters())
    layer(MEAN).sum().backward()
    optimizer.step()
    checkpoint = {"model": ACTOR, "model_old": ACTOR, "critic": ACTOR, "epoch": 3, "lr": 0.1}
    checkpoint |= {"adam": optimizer.state_dict(), "rng_state": torch.get_rng_state()}
    checkpoint |= {"returns": [1.0, 2.0], "config": {"hidden_sizes": [8, 8], "gamma": 0.9}}
    assert import_checkpoint(checkpoint).layers == import_checkpoint(ACTOR).layers


@pytest.mark.parametrize(
    ("entries", "output", "message"),
    [
        ({"action_bias": torch.ones(2)}, "tanh", "other action bounds"),
        ({"max_action": 3.0}, "tanh", "other action bounds"),
        ({"action_scale": torch.tensor(2.0)}, "clip", "--output clip would skip"),
    ],
)
def test_action_scaling_must_match_the_task(entries, output, message):
    with pytest.raises(DistillError, match=message):
        import_checkpoint(
            ACTOR | entries, create_vector_task(spaces.Box(-2, 2, (2,)), 2), output=output
        )


def test_layers_out_of_order_are_rejected():
    with pytest.raises(DistillError, match="layer order"):
        import_checkpoint({"10.weight": MATRIX, "2.weight": MATRIX}, activation="relu")


def test_a_state_dict_requires_activation_and_output_options():
    torch.manual_seed(0)
    actor = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    agent = nn.ModuleDict({"critic": nn.Linear(3, 1), "actor_mean": actor})
    torch.save({"actor_logstd": torch.zeros(1, 2), **agent.state_dict()}, "ppo.cleanrl_model")
    with pytest.raises(DistillError, match=r"--activation.*--output"):
        import_with_spaces("ppo.cleanrl_model", UNIT_BOX)
    with pytest.raises(DistillError, match=r"CleanRL.*statistics are missing"):
        import_with_spaces("ppo.cleanrl_model", UNIT_BOX, activation="tanh", output="clip")
    policy = import_with_spaces(
        "ppo.cleanrl_model", UNIT_BOX, activation="tanh", output="clip", stats=False
    )
    assert_emitted_actions(
        policy, lambda observation: actor(torch.tensor(observation)).clamp(-1, 1).detach()
    )
    torch.save(({**actor.state_dict(), "action_scale": torch.tensor([10.0, 1])}, {}), "td3.pt")
    policy = import_with_spaces("td3.pt", ASYMMETRIC_BOX, activation="tanh", output="tanh")
    assert_emitted_actions(
        policy,
        lambda observation: (
            actor(torch.tensor(observation)).tanh().detach().numpy() * [10, 1] + [10, -2]
        ),
    )
    torch.save(actor, "module.pt")
    with pytest.raises(DistillError, match="state_dict"):
        import_with_spaces("module.pt", UNIT_BOX)
