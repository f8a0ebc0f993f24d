"""The states that a run's cost critic holds to be safe, for an env with two numbers as its observation."""

from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.lines import Line2D

from headrace.algorithms.constrained import ConstrainedSac
from headrace.config.schema import Config
from headrace.envs.drivers import Driver, make_driver
from headrace.envs.examination import gather
from headrace.errors import ConfigError
from headrace.imports import describe_error
from headrace.model import Model
from headrace.results.drawing import picture
from headrace.spaces import Array

CELLS = 100


class Region(NamedTuple):
    names: tuple[str, str]
    states: Array
    """The centres of a grid's cells."""
    excess: Array
    """Of Qc over its limit, under the greedy policy."""
    truly_safe: Array | None

    def __str__(self) -> str:
        safe = self.excess <= 0
        text = f"The cost critic holds {safe.mean():.1%} of the grid to be safe."
        if self.truly_safe is None:
            return text
        agreement, wrong = (safe == self.truly_safe).mean(), (safe & ~self.truly_safe).mean()
        return f"{text} It agrees with the env's is_safe on {agreement:.1%}, and takes {wrong:.1%} for safe wrongly."


def find_region(config: Config, model: Model) -> Region:
    if not isinstance(algorithm := model.algorithm, ConstrainedSac):
        raise ConfigError(f"--region: needs a cost critic, which {config.algo.name} does not have")
    if model.spaces.observation.type != "box" or model.spaces.observation.shape != (2,):
        raise ConfigError("--region: needs an observation that is a Box of two numbers")
    with closing(make_driver(config.env, 1)) as driver:
        env, centres = driver.env.unwrapped, (np.arange(CELLS) + 0.5) / CELLS
        ranges = getattr(env, "state_ranges", None) or _ranges(driver)
        states = np.stack(np.meshgrid(*(low + (high - low) * centres for low, high in ranges)), axis=-1)
        truth = _truth(env, states) if hasattr(env, "is_safe") else None
    with torch.no_grad():
        observation = model.preprocessor.observations(torch.from_numpy(states.reshape(-1, 2)))
        value = algorithm.cost_critic.first(observation, algorithm.greedy(observation)) / config.preprocess.cost_scale
    excess = value.numpy().reshape(CELLS, CELLS) - algorithm.limit_on_value()
    return Region(getattr(env, "state_names", ("observation[0]", "observation[1]")), states, excess, truth)


def draw_region(region: Region, path: Path) -> None:
    with picture(path, 7, 6) as figure:
        axes, x, y, reach = figure.subplots(), *np.moveaxis(region.states, -1, 0), np.abs(region.excess).max()
        colours = axes.pcolormesh(x, y, region.excess, cmap="RdBu_r", vmin=-reach, vmax=reach, rasterized=True)
        figure.colorbar(colours, label="Qc minus its limit: safe below 0")
        edges: dict[str, tuple[Array, Any]] = {"learned edge": (region.excess, "-")}
        if region.truly_safe is not None:
            edges["true edge"] = 0.5 - region.truly_safe, "--"
        edges = {name: edge for name, edge in edges.items() if edge[0].min() < 0 < edge[0].max()}
        for values, style in edges.values():
            axes.contour(x, y, values, levels=[0], colors="black", linestyles=style, linewidths=1)
        lines = [Line2D([], [], color="black", linestyle=style, linewidth=1) for _, style in edges.values()]
        figure.legend(lines, edges, loc="outside lower left", ncols=2, frameon=False)
        axes.set(xlabel=region.names[0], ylabel=region.names[1], title="The safe region, under the greedy policy")


def _truth(env: Any, states: Array) -> Array:
    try:
        return np.asarray(env.is_safe(states.reshape(-1, 2)), dtype=bool).reshape(CELLS, CELLS)
    except Exception as error:
        problem = "the env's is_safe should take (rows, 2) states and give one boolean for each"
        raise ConfigError(f"--region: {problem}: {describe_error(error)}") from error


def _ranges(driver: Driver) -> Array:
    """The space's bounds, and where those are infinite, as far as random actions get."""
    bounds = np.stack([driver.observation_space.low, driver.observation_space.high], axis=1)
    seen = gather(driver, most_steps=5000, most_seconds=5)
    return np.where(np.abs(bounds) < 1e30, bounds, np.stack([seen.lowest, seen.highest], axis=1))
