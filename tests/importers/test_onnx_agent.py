import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from helpers import create_task, create_vector_task
from import_helpers import TANK_OBSERVATIONS, assert_same_actions, import_policy
from torch import nn

from distill import AgentOptions, DistillError, Policy
from distill.api.import_agent import load_teacher
from distill.simulation.task import Task

pytestmark = pytest.mark.filterwarnings("ignore")
OBSERVATIONS = np.random.default_rng(0).uniform(-2, 2, (100, 4)).astype(np.float32)
UNIT_ACTION = spaces.Box(-1, 1, (1,))


class FunctionModule(nn.Module):
    """Call `function` with the inputs, then one seeded linear layer for each shape."""

    def __init__(self, function, *shapes):
        super().__init__()
        torch.manual_seed(0)
        self.function = function
        self.layers = nn.ModuleList(nn.Linear(*shape) for shape in shapes)

    def forward(self, *inputs):
        return self.function(*inputs, *self.layers)


def export_model(module, *examples, opset=17, **options):
    examples = examples or (torch.zeros(1, 4),)
    torch.onnx.export(module, examples, "agent.onnx", opset_version=opset, dynamo=False, **options)
    return lambda observation: module(torch.tensor(observation)[None])


def load_onnx_teacher(task, **options):
    return load_teacher("agent.onnx", task, AgentOptions(**options)).teacher


def predict_actions(teacher, observations):
    if isinstance(teacher, Policy):
        return teacher.select_actions(teacher.compute_outputs(observations))
    return teacher.predict(observations, {}).actions


def create_tank_module(function):
    def forward(x, first, second):
        return second(function(first((x - 500) / 3)))

    return FunctionModule(forward, (2, 16), (16, 2))


@pytest.mark.parametrize(
    ("function", "opset"),
    [
        (nn.ReLU6(), 17),
        (nn.SELU(), 17),
        (nn.Hardtanh(-0.5, 2), 9),
        (nn.Hardtanh(), 9),
        (nn.Softplus(), 17),
        (nn.GELU(), 20),
        (lambda x: (1 - x).clamp(max=0.5), 17),
        (lambda x: torch.maximum(-x, torch.linspace(-1, 1, 16)), 17),
        (lambda x: (2 * x.tanh() + 1).relu(), 17),
    ],
)
def test_supported_operators_are_exact(function, opset):
    predict = export_model(create_tank_module(function), torch.zeros(1, 2), opset=opset)
    assert_same_actions(import_policy("agent.onnx"), lambda x: predict(x).argmax())


@pytest.mark.parametrize(
    ("function", "operator"),
    [
        (lambda x: nn.functional.layer_norm(x, (16,)), "LayerNormalization"),
        (lambda x: x.flip(1), "Slice"),
        (lambda x: x + x.relu(), "Add"),
        (lambda x: x * (2 * x).sigmoid(), "Mul"),
        (lambda x: x.int().float(), "int32"),
        # No episode reaches this branch.
        (lambda x: torch.where(x > 1e4, 0, x), "Where"),
    ],
)
def test_other_operators_are_rejected_by_name_and_load_as_teachers(function, operator):
    module = create_tank_module(function)
    export_model(module, torch.zeros(1, 2))
    with pytest.raises(DistillError, match=f"{operator}.*--teacher"):
        import_policy("agent.onnx")
    expected = module(torch.tensor(TANK_OBSERVATIONS)).argmax(1, keepdim=True)
    np.testing.assert_equal(
        predict_actions(load_onnx_teacher(Task.open("Tank-v1")), TANK_OBSERVATIONS),
        expected.numpy(),
    )


def test_a_translation_that_differs_on_visited_observations_is_rejected():
    # In float32, adding 2**30 rounds each observation to 512. The translation cancels the sum.
    module = FunctionModule(lambda x, layer: layer(x + 2.0**30 - 2.0**30), (2, 2))
    module.layers[0].weight.data = torch.eye(2)
    export_model(module, torch.zeros(1, 2))
    with pytest.raises(DistillError, match="different actions"):
        import_policy("agent.onnx")


def test_an_input_clamp_becomes_the_normalization():
    module = FunctionModule(lambda x, layer: layer(x.clamp(-495, 495) - 495), (2, 2))
    module.layers[0].weight.data = torch.eye(2)
    predict = export_model(module, torch.zeros(1, 2), opset=9)
    policy = import_policy("agent.onnx")
    assert policy.preprocessing_layers
    assert_same_actions(policy, lambda x: predict(x).argmax())


def test_a_runtime_teacher_returns_logits_and_has_a_canonical_identity():
    task = create_vector_task(spaces.Discrete(3))
    identities = []
    for function in (torch.cos, torch.sin, torch.sin):
        module = FunctionModule(lambda x, layer, function=function: layer(function(x)), (4, 3))
        export_model(module)
        identities.append(load_teacher("agent.onnx", task, AgentOptions()).identity)
    assert identities[0] != identities[1] == identities[2]
    teacher = load_onnx_teacher(task)
    prediction = teacher.predict(OBSERVATIONS, teacher.create_state(np.arange(100)))
    expected = module(torch.tensor(OBSERVATIONS)).detach()
    np.testing.assert_allclose(prediction.logits, expected, atol=1e-6)


def test_gemm_attributes_are_applied():
    export_model(FunctionModule(lambda x, layer: layer(x), (4, 1)), input_names=["x"])
    model = onnx.load("agent.onnx")
    for attribute in model.graph.node[0].attribute:
        attribute.f = {"alpha": 0.5, "beta": -2}.get(attribute.name, attribute.f)
        if attribute.name == "transB":
            attribute.ClearField("f")
    onnx.save(model, "agent.onnx")
    session = onnxruntime.InferenceSession("agent.onnx")
    assert_same_actions(
        import_policy("agent.onnx", create_vector_task(UNIT_ACTION)),
        lambda x: session.run(None, {"x": x[None]})[0][0].clip(-1, 1),
        OBSERVATIONS,
    )


def forward_actor_critic(x, critic, actor):
    action = actor(x).tanh()
    return torch.tensor([3.0]), critic(x), action + torch.randn_like(action), action


@pytest.mark.parametrize(
    ("names", "network"),
    [
        (["version_number", "value", "log_prob", "action"], None),
        (["version_number", "v", "continuous_actions", "deterministic_continuous_actions"], None),
        (["a", "b", "c", "d"], "d"),
    ],
)
def test_the_action_is_found_among_the_outputs(names, network):
    predict = export_model(FunctionModule(forward_actor_critic, (4, 1), (4, 1)), output_names=names)
    policy = import_policy("agent.onnx", create_vector_task(UNIT_ACTION), network=network)
    assert_same_actions(policy, lambda x: predict(x)[3][0].detach(), OBSERVATIONS)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a", "b", "c", "d"], "which output.*--network"),
        (["version", "value", "action", "hidden"], "samples its output action"),
    ],
)
def test_ambiguous_and_sampled_outputs_are_rejected(names, message):
    export_model(FunctionModule(forward_actor_critic, (4, 1), (4, 1)), output_names=names)
    with pytest.raises(DistillError, match=message):
        load_onnx_teacher(create_vector_task(UNIT_ACTION))


@pytest.mark.parametrize(
    "head",
    [lambda x: x, torch.sigmoid, torch.tanh, lambda x: x > 0, lambda x: x.sigmoid() > 0.5],
)
@pytest.mark.parametrize("hidden", [lambda x: x, torch.sin], ids=["imported", "runtime"])
def test_multibinary_outputs_have_the_correct_threshold(head, hidden):
    module = FunctionModule(lambda x, layer: head(layer(hidden(x))), (4, 3))
    export_model(module)
    expected = module.layers[0](hidden(torch.tensor(OBSERVATIONS))) > 0
    teacher = load_onnx_teacher(create_vector_task(spaces.MultiBinary(3)))
    assert isinstance(teacher, Policy) == (hidden is not torch.sin)
    np.testing.assert_equal(predict_actions(teacher, OBSERVATIONS), expected.numpy())


def test_multibinary_outputs_of_unknown_range_are_rejected():
    export_model(FunctionModule(lambda x, layer: layer(x).tanh() / 2 + 0.5, (4, 3)))
    with pytest.raises(DistillError, match="logits or probabilities"):
        load_onnx_teacher(create_vector_task(spaces.MultiBinary(3)))


def forward_dueling(x, value, advantage):
    return value(x) + advantage(x) - advantage(x).mean(1, keepdim=True)


@pytest.mark.parametrize(
    ("function", "shapes", "example"),
    [
        (forward_dueling, [(4, 1), (4, 3)], torch.zeros(1, 4)),
        (lambda x, layer: layer(x).view(-1, 5, 3).mean(1), [(4, 15)], torch.zeros(1, 4)),
        (lambda x, layer: layer(x)[:, 3:], [(4, 6)], torch.zeros(1, 4)),
        (lambda x, layer: layer(x), [(4, 3)], torch.zeros(1, 4).half()),
        (lambda x, layer: layer(x), [(4, 3)], torch.zeros(8, 4)),
        (lambda x, layer: layer(x.sin()), [(4, 3)], torch.zeros(8, 4)),
    ],
    ids=["dueling", "quantiles", "slice", "float16", "batch", "runtime batch"],
)
def test_any_deterministic_model_loads_as_a_teacher(function, shapes, example):
    module = FunctionModule(function, *shapes).to(example.dtype)
    export_model(module, example)
    expected = module(torch.tensor(OBSERVATIONS, dtype=example.dtype)).argmax(1, keepdim=True)
    teacher = load_onnx_teacher(create_vector_task(spaces.Discrete(3)))
    np.testing.assert_equal(predict_actions(teacher, OBSERVATIONS), expected.numpy())


def test_a_model_may_take_a_discrete_observation_as_an_index():
    export_model(
        FunctionModule(lambda x: torch.tensor([2, 0, 1, 1])[x]), torch.zeros(1, dtype=torch.int64)
    )
    teacher = load_onnx_teacher(create_task(spaces.Discrete(4), spaces.Discrete(3)))
    assert predict_actions(teacher, np.eye(4)).ravel().tolist() == [2, 0, 1, 1]
    teacher = load_onnx_teacher(create_task(spaces.Discrete(4), spaces.Discrete(2)))
    with pytest.raises(DistillError, match="not in Discrete"):
        predict_actions(teacher, np.eye(4))


@pytest.mark.parametrize(
    ("shape", "observation_shape", "message"),
    [((1, 3, 2, 2), (2, 2, 3), "of shape"), ((3, 4), (4,), "3 stacked frames")],
)
def test_an_input_with_other_axes_is_rejected(shape, observation_shape, message):
    module = FunctionModule(lambda x, layer: layer(x.reshape(1, 12)), (12, 1))
    export_model(module, torch.zeros(shape))
    with pytest.raises(DistillError, match=message):
        load_onnx_teacher(create_task(spaces.Box(0, 1, observation_shape), UNIT_ACTION))
