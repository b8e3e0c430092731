"""The rows of a comparison, and the files that they are written to."""

import csv
import io
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import asdict, replace

from distill import files
from distill.policy.provenance import Score
from distill.verification.criteria import Conclusion

Outcome = Literal["reference", "passes", "too close", "fails", "hopeless"]


class Row(msgspec.Struct, frozen=True):
    """One quantized policy, scored by its emitted file. `bits` is None at full precision."""

    policy: str
    bits: int | None
    method: str
    ablation: str | None
    bytes: int
    file_bytes: int
    mean: float
    ci: tuple[float, float]
    episodes: int
    failures: int
    drop: float
    drop_ci: tuple[float, float]
    action_error: float
    verdict: Outcome
    file: str
    drop_conclusion: Conclusion | None = None

    @property
    def score(self) -> Score:
        return Score(self.mean, self.ci, self.episodes, self.failures, 0)


class Comparison(msgspec.Struct, frozen=True):
    """`smallest` is the `file` of the smallest row that passes, within `folder`.

    `smallest_score` is that file's score on held-out seeds, which were not used to select it.
    """

    env: str | None
    threshold: float | None
    first_seed: int
    rows: list[Row]
    smallest: str | None
    smallest_score: Score | None
    folder: str
    command: str | None
    versions: dict[str, str]
    random_play: Score
    neutral_action: Score

    def write_files(self) -> None:
        directory = Path(self.folder)
        # An absolute path would publish the user's directories.
        published = replace(self, folder=".") if directory.is_absolute() else self
        files.write_atomically(directory / "compare.csv", self._format_csv())
        files.write_atomically(directory / "compare.png", self._render_plot())
        files.write_atomically(directory / "compare.json", files.to_json(published))

    def _format_csv(self) -> str:
        records = []
        for row in self.rows:
            record = {}
            for name, value in asdict(row).items():
                if isinstance(value, tuple):
                    record[f"{name}_low"], record[f"{name}_high"] = value
                else:
                    # A spreadsheet would evaluate text that starts like a formula.
                    is_formula = isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@")
                    record[name] = f"'{value}" if is_formula else value
            records.append(record)
        text = io.StringIO()
        writer = csv.DictWriter(text, list(records[0]))
        writer.writeheader()
        writer.writerows(records)
        return text.getvalue()

    def _render_plot(self) -> bytes:
        from distill.storage import plots

        is_multi_policy = len({row.policy for row in self.rows}) > 1
        groups: dict[str, list[Row]] = {}
        for row in self.rows:
            label = "ablations" if row.ablation else row.method
            label = f"{row.policy}: {label}" if is_multi_policy else label
            groups.setdefault(label, []).append(row)
        figure = plots.Figure((7, 4.2), layout="constrained")
        axes = figure.subplots()
        plots.plot_score_against_bytes(axes, groups, self.threshold, self.rows)
        for row in self.rows:
            if row.bits:
                point = (row.bytes, row.mean)
                axes.annotate(str(row.bits), point, (5, 3), textcoords="offset points")
        axes.set_title("Means with 95% intervals; the numbers are bits")
        axes.legend()
        return plots.encode_png(figure)
