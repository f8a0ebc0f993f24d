"""Reads progress.csv, also while it is being written."""

import csv

from headrace.runs.folder import Row, RunFolder
from headrace.runs.summary import Milestone


def read_progress(folder: RunFolder) -> tuple[list[str], list[dict[str, str]]]:
    """Its columns and its rows."""
    text = folder.progress_path.read_text(encoding="utf-8-sig") if folder.progress_path.exists() else ""
    reader = csv.DictReader(text[: text.rfind("\n") + 1].splitlines(keepends=True))
    return list(reader.fieldnames or ()), list(reader)


def last_values(folder: RunFolder) -> Row:
    cells = {name: cell for row in read_progress(folder)[1] for name, cell in row.items() if cell}
    return {name: float(cell) for name, cell in cells.items()}


def milestones_reached(folder: RunFolder, returns: list[float]) -> list[Milestone] | None:
    if not returns:
        return None
    after = folder.manifest().scored_after if folder.exists() else 0
    scored = [row for row in read_progress(folder)[1] if row["eval_return"] and int(row["env_steps"]) > after]
    firsts = [next((row for row in scored if float(row["eval_return"]) >= goal), {}) for goal in returns]
    return [Milestone.model_validate(row | {"eval_return": goal}) for goal, row in zip(returns, firsts, strict=True)]
