import pytest

from distill.cli.tables import SCORE_COLUMNS, print_table

COLUMNS = ("policy", "method", *SCORE_COLUMNS, "action error", "verdict")
SCORE = ("1,484", "3670.1", "3661.9 to 3678.3", "1600", "212")
ROWS = [
    ("MountainCarContinuous-v0/eigen-5bit", "feedback, no K", *SCORE, "0.012", "inconclusive"),
    ("Hopper-v5/mlp-62b", "nearest", *SCORE, "0.345", "too close"),
]


@pytest.mark.parametrize("width", [20, 60, 80, 100, 200])
def test_no_word_is_broken_or_omitted(width, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", str(width))
    print_table(COLUMNS, ROWS)
    output = capsys.readouterr().out
    expected_words = {word for row in (COLUMNS, *ROWS) for cell in row for word in cell.split()}
    assert set(output.replace("─", "").split()) == expected_words
    assert max(map(len, output.splitlines())) <= max(width, 60)


def test_compare_fits_80_columns(cli, policy_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    output = cli("compare", policy_path, "--bits", "5", "--episodes", 20, "-o", "out").out
    table_lines = [line for line in output.splitlines() if "  " in line]
    assert max(map(len, table_lines)) <= 80
    assert {"feedback", "nearest", "reference", "verdict"} <= set(output.split())
