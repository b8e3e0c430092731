import base64
import json
import pickle
import random
import zipfile
from pathlib import Path

import pytest
import torch
from helpers import create_task
from import_helpers import (
    OBSERVATION_BOX,
    UNIT_BOX,
    DeterministicModule,
    export_onnx,
    import_with_spaces,
    rewrite_zip,
    save_agent,
    serialize_tensors,
)
from torch import nn

from distill import AgentOptions, DistillError
from distill.errors import wrap_file_errors
from distill.importers.registry import read_agent
from distill.importers.safe_loading.torch_files import load_tensors


def test_the_legacy_torch_format_gives_the_same_tensors():
    shared = torch.arange(24.0).reshape(4, 6)
    tensors = {
        "full": shared,
        "transposed": shared.T,
        "part": shared[1:, 2::2],
        "one": shared[2, 3],
    }
    tensors |= {"parameter": nn.Parameter(shared + 1), "empty": torch.empty(0, 3)}
    for dtype in (torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.uint8, bool):
        tensors[str(dtype)] = shared.to(dtype)
    state = nn.Linear(3, 2).state_dict()
    loaded, rest = load_tensors(
        serialize_tensors((tensors, {"state": state, "step": 3}), False), "old.pt"
    )
    torch.testing.assert_close(loaded, tensors, rtol=0, atol=0)
    torch.testing.assert_close(rest, {"state": dict(state), "step": 3}, rtol=0, atol=0)


def test_a_truncated_legacy_torch_file_is_rejected():
    content = serialize_tensors(nn.Linear(3, 2).state_dict(), False)
    for length in range(len(content)):
        with pytest.raises(DistillError, match="damaged"), wrap_file_errors("old.pt"):
            load_tensors(content[:length], "old.pt")


class FileCreator:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_nothing_in_an_agent_is_executed():
    save_agent("PPO", UNIT_BOX)

    def insert_pickles(members):
        data = json.loads(members["data"])
        for key in ("lr_schedule", "policy_class", "_last_obs"):
            data[key] = {
                **(data[key] or {}),
                ":serialized:": base64.b64encode(pickle.dumps(FileCreator())).decode(),
            }
        return {"data": json.dumps(data)}

    assert import_with_spaces(rewrite_zip(insert_pickles), UNIT_BOX).family == "mlp"
    objects = (FileCreator(), {"a": [FileCreator()]}, nn.Linear(3, 2))
    for content in (
        serialize_tensors(value, is_zip) for value in objects for is_zip in (True, False)
    ):
        with pytest.raises(DistillError, match="only running code"):
            import_with_spaces(
                rewrite_zip(lambda members, content=content: {"policy.pth": content}), UNIT_BOX
            )
    Path("vecnormalize.pkl").write_bytes(pickle.dumps(FileCreator()))
    with pytest.raises(DistillError, match="not a VecNormalize file"):
        import_with_spaces("agent.zip", UNIT_BOX)
    assert not Path("ran").exists()


ZIP_MEMBERS = ("data", "policy.pth")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file_name", ["agent.zip", "vecnormalize.pkl", "agent.onnx", *ZIP_MEMBERS])
def test_corrupted_files_load_or_are_rejected(file_name, resource_limits):
    model, _ = save_agent("PPO", UNIT_BOX, normalize={})
    export_onnx(DeterministicModule(model.policy))
    task, rng, error_count = create_task(OBSERVATION_BOX, UNIT_BOX), random.Random(0), 0
    original = (
        zipfile.ZipFile("agent.zip").read(file_name)
        if file_name in ZIP_MEMBERS
        else Path(file_name).read_bytes()
    )
    for _ in range(100):
        content = bytearray(
            original[: rng.choice([None, None, rng.randrange(len(original))])] or b" "
        )
        for _ in range(rng.choice([1, 8])):
            content[rng.randrange(len(content))] = rng.choice([rng.randrange(256), ord("A")])
        Path(file_name).write_bytes(content)
        path = (
            rewrite_zip(lambda _: {file_name: Path(file_name).read_bytes()})
            if file_name in ZIP_MEMBERS
            else file_name
        )
        try:
            read_agent(Path(path.replace("vecnormalize.pkl", "agent.zip")), task, AgentOptions())
        except DistillError as error:
            assert "MemoryError" not in str(error) and "TimeoutError" not in str(error)
            error_count += 1
    assert error_count > 20
