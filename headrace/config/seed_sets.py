"""`--seeds`: one config for each of a set of seeds."""

import re

from headrace.config.schema import Config
from headrace.errors import ConfigError

MAX_SEEDS = 1000


def parse_seeds(text: str) -> list[int]:
    ranges = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,18})\s*(?:[-–]\s*(\d{1,18})\s*)?", part)
        if not match or not (seeds := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise ConfigError(f"--seeds: should be like 0-4 or 0,3,7, not {text}")
        ranges.append(seeds)
    if sum(map(len, ranges)) > MAX_SEEDS:
        raise ConfigError(f"--seeds: at most {MAX_SEEDS}")
    return list(dict.fromkeys(seed for seeds in ranges for seed in seeds))


def configs_for_seeds(config: Config, text: str) -> list[Config]:
    """They lie side by side in the config's folder, or beside it if that is one seed's already."""
    parent = config.out.parent if config.out.name == f"seed-{config.seed}" else config.out
    name = config.name and config.name.removesuffix(f"/seed-{config.seed}")
    return [
        config.model_copy(update={"seed": seed, "out": parent / f"seed-{seed}", "name": name and f"{name}/seed-{seed}"})
        for seed in parse_seeds(text)
    ]
