"""Writes configuration.md from the settings classes and the docstrings of their fields. `make docs` runs it."""

import ast
import inspect
import json
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Literal, get_args, get_origin

from headrace.config.algorithms import ALGORITHMS, AlgoSettings
from headrace.config.files import MAX_BYTES, MAX_DEPTH, MAX_VALUES
from headrace.config.gateway import GatewaySettings, ServeSettings
from headrace.config.schema import Config
from headrace.config.section import Section

PATH = Path(__file__).with_name("configuration.md")
HEAD = f"""<!-- Written by reference.py: change the settings classes, then `make docs`. -->
# Configuration

Only `env` is needed. `--set KEY=VALUE` takes any key, and so does `headrace.train`, in dicts.

```yaml
env: {{id: Pendulum-v1, kwargs: {{g: 9.81}}}}
algo: {{name: sac, hidden: [256, 256], lr: 3e-4}}
steps: 20000
replay: {{capacity: 1e6, prioritized: true}}
topology: {{mode: sync, samplers: 2}}
```

A file may have {MAX_BYTES // 1024} KiB, {MAX_VALUES:,} values and {MAX_DEPTH} levels.
A repeated or unknown key is an error.
"""


def is_section(kind):
    return inspect.isclass(kind) and issubclass(kind, Section)


@cache
def statements(section):
    return ast.parse(inspect.getsource(section)).body[0].body


def meaning(section, name):
    """The nearest docstring of that field, through the class's bases."""
    for base in filter(is_section, section.__mro__):
        for field, after in pairwise(statements(base)):
            if isinstance(field, ast.AnnAssign) and field.target.id == name and isinstance(after, ast.Expr):
                kind = section.model_fields[name].annotation
                choices = f" One of `{'`, `'.join(get_args(kind))}`." if get_origin(kind) is Literal else ""
                return " ".join(after.value.value.split()).replace("|", "\\|") + choices
    raise LookupError(f"{section.__name__}.{name} needs a docstring")


def rows(section, prefix):
    for name, field in section.model_fields.items():
        if is_section(field.annotation):
            if section is not Config:
                yield from rows(field.annotation, f"{prefix}{name}.")
        elif (section, name) != (AlgoSettings, "exploration"):  # each algorithm has its own kind
            default = "" if field.is_required() or field.default is None else json.dumps(field.default).strip('"')
            yield f"{prefix}{name}", default, meaning(section, name)


def table(title, intro, lines):
    head = [("key", "default", "meaning"), ("---",) * 3]
    body = [*head, *((f"`{key}`", *rest) for key, *rest in lines)]
    return (
        "\n".join([f"\n## {title}\n", *[f"{intro}\n"] * bool(intro), *(f"| {' | '.join(row)} |" for row in body)])
        + "\n"
    )


def keys(lines):
    return {key.split(".")[1] for key, *_ in lines}


def algorithms():
    """The keys that all have, and then for each algorithm how it differs from the nearest one before it."""
    page = table("algo", AlgoSettings.__doc__, rows(AlgoSettings, "algo."))
    earlier = {"above": set(rows(AlgoSettings, "algo."))}
    for name, section in ALGORITHMS.items():
        lines = [row for row in rows(section, "algo.") if row[0] != "algo.name"]
        parent = min(
            earlier, key=lambda other: len(set(lines) - earlier[other]) + len(keys(earlier[other]) - keys(lines))
        )
        own, lacking = (
            [row for row in lines if row not in earlier[parent]],
            keys(earlier[parent]) - keys(lines) - {"name"},
        )
        earlier[f"`{name}`"] = set(lines)
        intro = "The keys above, and these." if parent == "above" else f"As {parent}, and these."
        if lacking:
            intro += f" It has no {', '.join(f'`algo.{key}`' for key in sorted(lacking))}."
        if groups := {group: own.model_dump(exclude_none=True) for group, own in section.group_defaults.items()}:
            intro += f" Unless `algo.groups` says otherwise: `{json.dumps(groups).replace(chr(34), '')}`."
        discrete, continuous = section.usual(True).items(), section.usual(False).items()
        both = [item for item in discrete if item in continuous]
        for kind, usual in {"": both, ", for discrete actions": discrete, ", for continuous ones": continuous}.items():
            if listed := [f"`{key}: {value}`" for key, value in usual if not kind or (key, value) not in both]:
                intro += f"\n\nOther defaults{kind}: {', '.join(listed)}."
        if section.ignores:
            intro += f"\n\nThese have no effect on it: {', '.join(f'`{key}`' for key in section.ignores)}."
        page += table(name, intro, own).replace("## ", "### ", 1)
    return page


def as_markdown():
    page = HEAD + table("The run", None, rows(Config, ""))
    for name, field in Config.model_fields.items():
        if is_section(section := field.annotation):
            page += algorithms() if name == "algo" else table(name, section.__doc__, rows(section, f"{name}."))
    own = [row for row in rows(ServeSettings, "") if row[0] not in GatewaySettings.model_fields]
    return page + table("serve", " ".join(ServeSettings.__doc__.split()), own)


if __name__ == "__main__":
    PATH.write_text(as_markdown(), encoding="utf-8")
