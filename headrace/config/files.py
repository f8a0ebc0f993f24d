"""YAML as people write it."""

import re
from pathlib import Path
from typing import Any

import yaml

from headrace.errors import ConfigError

MAX_BYTES = 256 * 1024
MAX_VALUES = 100_000
MAX_DEPTH = 32


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        _check_tree(node)
        return super().construct_document(node)


class _Dumper(yaml.SafeDumper):
    pass


for _dialect in (_Loader, _Dumper):
    # YAML 1.1 takes `1e-3` and `1.5e6` for text.
    _dialect.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
    )


def _check_tree(root: yaml.Node) -> None:
    """Walks it with aliases expanded, since that is the size that later steps pay for."""
    unvisited = [(root, 0)]
    for _ in range(MAX_VALUES):
        if not unvisited:
            return
        node, depth = unvisited.pop()
        if depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"nested deeper than {MAX_DEPTH}", problem_mark=node.start_mark)
        if isinstance(node, yaml.SequenceNode):
            unvisited += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise yaml.MarkedYAMLError(problem="a key must be a name", problem_mark=key.start_mark)
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
                unvisited.append((value, depth + 1))
    raise yaml.MarkedYAMLError(problem=f"more than {MAX_VALUES} values, counting what aliases repeat")


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{source}{line}: {error.problem}") from None
    except RecursionError:
        raise ConfigError(f"{source}: nested deeper than {MAX_DEPTH}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{source}: {error}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{path}: a config is at most {MAX_BYTES // 1024} KiB")
    settings = parse_yaml(content, str(path))
    if not isinstance(settings, dict):
        raise ConfigError(f"{path}: should hold settings, such as `env: Pendulum-v1`")
    return settings


def to_yaml(settings: dict[str, Any]) -> bytes:
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True, encoding="utf-8")
