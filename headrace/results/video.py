"""One greedy episode as an MP4 file. It needs no screen."""

import os
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import imageio_ffmpeg
import numpy as np

from headrace.config.schema import Config
from headrace.errors import ConfigError
from headrace.evaluation import Evaluator
from headrace.imports import describe_error
from headrace.model import Model
from headrace.runs.disk import replacing
from headrace.spaces import Array

DEFAULT_RATE = 30

# These are read when the env's libraries are imported.
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")


def record(config: Config, model: Model, path: Path) -> Path:
    with replacing(path) as partial, ExitStack() as cleanup:
        writer = None

        def add_frame(observation: Array) -> None:
            nonlocal writer
            frame = _frame(evaluator)
            if writer is None:
                rate = evaluator.env.metadata.get("render_fps", DEFAULT_RATE)
                size = frame.shape[1], frame.shape[0]
                options = ["-f", "mp4", "-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2"]  # H.264 needs even sides
                writer = imageio_ffmpeg.write_frames(partial, size, fps=rate, macro_block_size=1, output_params=options)
                cleanup.enter_context(closing(writer)).send(None)
            writer.send(frame)

        try:
            evaluator = cleanup.enter_context(
                closing(Evaluator(config, model, on_observation=add_frame, render_mode="rgb_array"))
            )
        except ConfigError as error:
            raise ConfigError(f'--video: the env must take render_mode="rgb_array"; {error}') from None
        evaluator.play(1, seeds="command")
    return path


def _frame(evaluator: Evaluator) -> np.ndarray:
    try:
        frame = np.ascontiguousarray(evaluator.env.render())
    except Exception as error:
        hint = "; with no screen, MuJoCo needs libosmesa6 and MUJOCO_GL=osmesa" if "mujoco" in sys.modules else ""
        raise ConfigError(f"--video: the env's render failed: {describe_error(error)}{hint}") from error
    if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3:
        raise ConfigError("--video: with render_mode rgb_array, render must return a uint8 array (height, width, 3)")
    return frame
