"""Hand-written scripts start each episode in their initial state."""

import gc
import importlib
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from languages import require_tools

import distill
from distill import DistillError
from distill.simulation.task import Task
from distill.verification.runners import javascript
from distill.verification.script import Script

# Each `main` file returns the number of its earlier calls.
COUNTER_SCRIPTS = {
    "c static": {"main.h": "int policy(const float *obs) { static int n; return n++; }"},
    "c header": {
        "main.c": '#include "policy.h"\nint policy(const float *obs) { return step++; }',
        "policy.h": "int step;",
    },
    "js module": {"main.mjs": "let n = 0; export function policy(obs) { return n++; }"},
    "js global": {
        "main.mjs": "export const policy = () => (globalThis.n = (globalThis.n ?? -1) + 1);"
    },
    "js helper": {
        "main.js": 'export { policy } from "./helper.mjs";',
        "helper.mjs": "let n = 0; export const policy = () => n++;",
    },
    "js commonjs": {
        "main.mjs": 'import helper from "./helper.cjs"; export const policy = () => helper.n++;',
        "helper.cjs": "module.exports = { n: 0 };",
    },
    "python module": {
        "main.py": "import itertools\nn = itertools.count()\npolicy = lambda _: next(n)"
    },
    "python helper": {
        "main.py": "from counter import n\npolicy = lambda _: next(n)",
        "counter.py": "import itertools\nn = itertools.count()",
    },
    "python late import": {
        "main.py": "def policy(obs):\n    from parts.counter import n\n    return next(n)",
        "parts/counter.py": "import itertools\nn = itertools.count()",
    },
}


@pytest.fixture(scope="module")
def task():
    return Task.open("CartPole-v1")


def write_script(sources):
    for name, source in sources.items():
        path = Path("scripts", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    path = Path("scripts", next(iter(sources)))
    require_tools(*{".py": [], ".h": ["cc"], ".c": ["cc"]}.get(path.suffix, ["node"]))
    return Script.load(path)


@pytest.mark.parametrize("kind", COUNTER_SCRIPTS)
def test_interleaved_actors_have_their_own_state(task, kind):
    with write_script(COUNTER_SCRIPTS[kind]).open_actor_factory(task) as create_actor:
        first, second = create_actor(), create_actor()
        counts = [actor(np.zeros(4)) for actor in (first, first, second, first, create_actor())]
    counts.append(second(np.zeros(4)))
    assert np.ravel(counts).tolist() == [0, 1, 0, 2, 0, 1]


def test_a_helper_that_the_caller_imported_is_not_shared(task, monkeypatch):
    script = write_script(COUNTER_SCRIPTS["python helper"])
    monkeypatch.syspath_prepend("scripts")
    counter = importlib.import_module("counter")
    try:
        with script.open_actor_factory(task) as create_actor:
            assert [create_actor()(np.zeros(4)), create_actor()(np.zeros(4)), next(counter.n)] == [
                0,
                0,
                0,
            ]
    finally:
        assert sys.modules.pop("counter") is counter


def test_a_modified_c_include_is_compiled_again(task):
    script = write_script(COUNTER_SCRIPTS["c header"])
    for initial_step in (0, 1):
        Path("scripts/policy.h").write_text(f"int step = {initial_step};")
        with script.open_actor_factory(task) as create_actor:
            assert create_actor()(np.zeros(4)) == initial_step


@pytest.mark.parametrize("workers", [1, 2])
def test_a_counter_gives_the_same_score_with_any_number_of_workers(workers):
    rule = "static int n; return n++ < 500 && obs[1] + obs[2] + obs[3] > 0;"
    script = write_script({"main.h": f"int policy(const float *obs) {{ {rule} }}"})
    report = distill.evaluate(script.path, env="CartPole-v1", episodes=3, workers=workers)
    assert report.mean == 500


def test_node_processes_are_replaced_and_stopped(task, monkeypatch):
    monkeypatch.setattr(javascript, "EPISODES_PER_PROCESS", 2)
    gc.collect()
    before = set(psutil.Process().children())
    with write_script(COUNTER_SCRIPTS["js module"]).open_actor_factory(task) as create_actor:
        assert [create_actor()(np.zeros(4)) for _ in range(5)] == [0] * 5
        assert len(set(psutil.Process().children()) - before) == 1
    assert not set(psutil.Process().children()) - before


@pytest.mark.parametrize("target", ["numpy", "c", "c-integer", "js"])
def test_nan_reaches_an_emitted_file(task, target):
    name = {"numpy": "main.py", "js": "main.mjs"}.get(target, "main.h")
    script = write_script({name: distill.emit("CartPole-v1/eigen-5bit", target=target)})
    with script.open_actor_factory(task) as create_actor:
        actions = [create_actor()(np.array([x, 1, 0.1, 1])) for x in (0, np.nan, np.inf)]
    assert np.ravel(actions).tolist() == [1, 0, 0]


def test_a_script_cannot_modify_the_observation(task):
    observation = np.ones(4)
    script = write_script({"main.py": "def policy(obs):\n    obs *= 0\n    return 0"})
    with script.open_actor_factory(task) as create_actor:
        create_actor()(observation)
    assert observation.all()


@pytest.mark.parametrize(
    ("sources", "location"),
    [
        ({"main.py": "def policy(obs):\n    return 1 / 0"}, "main.py, line 2"),
        ({"main.py": "import broken", "broken.py": "\n\n1 / 0"}, "broken.py, line 3"),
        ({"main.mjs": "export function policy(obs) {\n  return x;\n}"}, "main.mjs, line 2"),
    ],
)
def test_an_exception_names_the_file_and_line(task, sources, location):
    with (
        pytest.raises(DistillError, match=location),
        write_script(sources).open_actor_factory(task) as create_actor,
    ):
        create_actor()(np.zeros(4))
