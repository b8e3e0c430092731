import pytest
import torch
from gymnasium import spaces
from helpers import create_task
from import_helpers import (
    ASYMMETRIC_BOX,
    DISCRETE,
    OBSERVATION_BOX,
    UNIT_BOX,
    DeterministicModule,
    assert_emitted_actions,
    create_predictor,
    export_onnx,
    import_with_spaces,
    save_agent,
)
from torch import nn

from distill import AgentOptions, DistillError
from distill.api.import_agent import load_teacher

pytestmark = pytest.mark.filterwarnings("ignore")


class ScaledNetwork(nn.Sequential):
    """A network with its normalization and action scaling inside."""

    def forward(self, x):
        x = ((x - torch.tensor([1.0, 2, 3])) / torch.tensor([9.0, 8, 7])).clamp(-2, 2)
        return super().forward(x).tanh() * torch.tensor([10.0, 1]) + torch.tensor([10.0, -2])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("algorithm", "actions", "output", "options"),
    [
        ("PPO", DISCRETE, None, {}),
        ("PPO", spaces.MultiDiscrete([3, 2]), None, {}),
        ("PPO", spaces.MultiBinary(2), None, {}),
        ("PPO", UNIT_BOX, None, {"normalize": {}}),
        ("PPO", ASYMMETRIC_BOX, "clip", {}),
        ("SAC", ASYMMETRIC_BOX, "rescale", {}),
        ("SAC", ASYMMETRIC_BOX, "rescale", {"use_sde": True}),
        ("DQN", DISCRETE, None, {}),
    ],
    ids=str,
)
def test_onnx_from_the_sb3_wrapper(algorithm, actions, output, options):
    model, env = save_agent(algorithm, actions, **options)
    export_onnx(DeterministicModule(getattr(model.policy, "actor", model.policy)))
    assert_emitted_actions(
        import_with_spaces("agent.onnx", actions, output=output), create_predictor(model, env)
    )
    if output:
        with pytest.raises(DistillError, match="--output"):
            import_with_spaces("agent.onnx", actions)


@pytest.mark.filterwarnings("ignore")
def test_onnx_from_torchs_default_exporter(monkeypatch):
    # The exporter cannot trace the argument validation of torch's distributions.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", False)
    for algorithm, actions, output in (("PPO", DISCRETE, None), ("SAC", ASYMMETRIC_BOX, "rescale")):
        model, env = save_agent(algorithm, actions)
        export_onnx(DeterministicModule(getattr(model.policy, "actor", model.policy)), dynamo=True)
        assert_emitted_actions(
            import_with_spaces("agent.onnx", actions, output=output), create_predictor(model, env)
        )
    network = ScaledNetwork(nn.Linear(3, 5), nn.GELU(), nn.Linear(5, 4), nn.SiLU(), nn.Linear(4, 2))
    export_onnx(network, dynamo=True)
    assert_emitted_actions(
        import_with_spaces("agent.onnx", ASYMMETRIC_BOX),
        lambda observation: network(torch.tensor(observation)).detach(),
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("function", [nn.ReLU, nn.LeakyReLU, nn.ELU, nn.SiLU, nn.GELU, nn.Mish])
def test_onnx_from_torch(function):
    torch.manual_seed(0)
    network = ScaledNetwork(nn.Linear(3, 5), function(), nn.Linear(5, 2, bias=False))
    export_onnx(network)
    assert_emitted_actions(
        import_with_spaces("agent.onnx", ASYMMETRIC_BOX),
        lambda observation: network(torch.tensor(observation)).detach(),
    )


@pytest.mark.filterwarnings("ignore")
def test_a_teacher_is_never_normalized_twice():
    save_agent("PPO", ASYMMETRIC_BOX, normalize={})
    export_onnx(ScaledNetwork(nn.Linear(3, 2)))
    with pytest.raises(DistillError, match="--no-stats"):
        load_teacher("agent.onnx", create_task(OBSERVATION_BOX, ASYMMETRIC_BOX), AgentOptions())
