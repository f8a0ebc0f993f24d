"""What the policy does in a few greedy episodes, as a picture."""

from contextlib import closing
from pathlib import Path

import numpy as np

from headrace.config.schema import Config
from headrace.errors import ConfigError
from headrace.evaluation import Evaluator
from headrace.model import Model
from headrace.results.drawing import picture
from headrace.spaces import Array

MOST_PANELS = 12


def draw_episodes(config: Config, model: Model, count: int, path: Path) -> list[float]:
    """By the env's own `draw_episodes`, or else each number of the observation against time. Gives their returns."""
    observations = model.spaces.observations
    if not observations.numbers:
        raise ConfigError("--episodes: the observation has no numbers to draw; use headrace eval --video")
    steps: list[Array] = []
    episodes, returns = [], []
    with closing(Evaluator(config, model, on_observation=steps.append)) as evaluator:
        for number in range(count):
            played = evaluator.play_one("command", number)
            episodes.append(observations.floats(np.concatenate(steps[-int(played["eval_length"]) :])))
            returns.append(played["eval_return"])
        own, panels = getattr(evaluator.env.first, "draw_episodes", None), min(observations.numbers, MOST_PANELS)
        with picture(path, 9, 6 if own else 1 + 1.3 * panels) as figure:
            if own:
                own(figure, episodes)
                return returns
            for index, axes in enumerate(figure.subplots(panels, sharex=True, squeeze=False)[:, 0]):
                for episode in episodes:
                    axes.plot(episode[:, index])
                axes.set_ylabel(f"observation[{index}]")
            axes.set_xlabel("step")
    return returns
