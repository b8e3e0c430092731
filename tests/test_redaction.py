import shlex

import pytest

from distill.redaction import redact_command


@pytest.mark.parametrize(
    "arguments",
    [
        "--env-arg api_key=PRIVATE",
        "--env-arg=accessToken=PRIVATE",
        "--env-arg 'password=two PRIVATE words'",
        "--env-arg wandb_key=PRIVATE",
        "--env-arg url=postgres://me:PRIVATE@db.example/prices",
        "--env-arg url=postgres://me:a/PRIVATE@db.example/prices",
        "--env-arg 'url=https://example.com/feed?day=1&token=PRIVATE'",
        "--env-arg 'dsn=Server=db;Password=PRIVATE;Port=1'",
        """--env-arg 'broker={"hosts": [{"auth": ["me", "PRIVATE"]}], "live": true}'""",
        """--env-arg 'headers=[("X-Api-Key", "PRIVATE")]'""",
        """--env-arg 'config="{\\"token\\": \\"PRIVATE\\"}"'""",
        "--env-arg 'header=Bearer PRIVATE'",
        "--env-arg model=sk-PRIVATE0123456789abcdef",
        "--env-arg data=/home/PRIVATE/prices.csv",
        """--env-arg 'data=["a.csv", "/mnt/PRIVATE/b.csv"]'""",
        "--env-arg db=sqlite:////home/PRIVATE/prices.db",
        "--env-arg data=file:///home/PRIVATE/prices.csv",
        "--teacher '/mnt/my PRIVATE files/teacher.py:act'",
        "--credit 'copied from /mnt/my PRIVATE/agent.zip today'",
        "-o/home/PRIVATE/out",
        "--out=/home/PRIVATE.name",
        "-o ~/PRIVATE/out",
        r"-o C:\Users\PRIVATE\out",
        r"-o '\\server\PRIVATE\out'",
        "--cluster tls://me:PRIVATE@scheduler.example:8786",
        "--made-by 'distill train A-v0 --env-arg token=PRIVATE -o /home/PRIVATE/a.json'",
        "--made-by 'python train.py --password PRIVATE'",
        "--credit it's /home/PRIVATE/a.zip",
    ],
)
def test_command_lines_are_redacted(arguments):
    redacted = redact_command(f"distill run Task-v0 --seed 3 {arguments}")
    assert redacted.startswith("distill run Task-v0 --seed 3 ")
    assert "PRIVATE" not in redacted
    assert redact_command(redacted) == redacted


@pytest.mark.parametrize(
    "arguments",
    [
        "<<lambda>>, env_args={'db': {'password': ('a', 'PRIVATE')}}",
        "'A-v0', '/home/PRIVATE/out'",
        "'A-v0', learning=Learning(start=PosixPath('/home/PRIVATE/full.json'))",
        "'A-v0', made_by=['distill train A-v0 --env-arg api_key=PRIVATE']",
        "'A-v0', teacher=<Agent from /home/PRIVATE/agent.zip>",
        "'A-v0', teacher=not an expression: PRIVATE",
    ],
)
def test_python_calls_are_redacted(arguments):
    redacted = redact_command(f"distill.run({arguments})")
    assert redacted.startswith("distill.run(") and "PRIVATE" not in redacted


@pytest.mark.parametrize(
    "command",
    [
        "distill run ns/A-v0 -o runs/a --teacher ../agents/a.py:act --bounds -1:1,0:5",
        "distill run A-v0 --env-arg max_tokens=4096 --env-arg obs_key=state --env-arg key=3",
        "distill run A-v0 --env-arg has_key=true --env-arg 'door_key=(1, 2)' --env-arg unit=m/s",
        "distill import a.zip --credit 'https://example.com:8080/a/b, MIT' && echo done",
        "distill.run(<<lambda>>, 'runs/a', env_args={'goal': (2, 0)})",
    ],
)
def test_other_commands_are_unchanged(command):
    assert redact_command(command) == command


def test_a_file_keeps_its_name():
    redacted = redact_command("distill import /home/me/agents/best.zip -o /home/me/out")
    assert shlex.split(redacted) == ["distill", "import", ".../best.zip", "-o", "..."]
