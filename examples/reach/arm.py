"""A two-joint arm that brings its hand to a target."""

from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.spaces import Box, Dict

SUBSTEPS = 4


class Arm(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 25}

    def __init__(self, damping=0.4, render_mode=None):
        self.model = mujoco.MjModel.from_xml_path(str(Path(__file__).with_name("arm.xml")))
        self.model.dof_damping[:] = damping
        self.data = mujoco.MjData(self.model)
        self.render_mode, self.renderer = render_mode, None
        self.action_space = Box(*self.model.actuator_ctrlrange.T.astype(np.float32))  # torques, in N·m
        self.observation_space = Dict(
            angles=Box(-1, 1, (4,)),  # their cosines and sines
            speeds=Box(-np.inf, np.inf, (2,)),
            to_target=Box(-1, 1, (2,)),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[:] = self.np_random.uniform([-np.pi, -2], [np.pi, 2])
        radius, angle = self.np_random.uniform([0.15, -np.pi], [0.4, np.pi])
        self.data.mocap_pos[0, :2] = radius * np.cos(angle), radius * np.sin(angle)
        return self.observe(), {}

    def step(self, action):
        self.data.ctrl[:] = action
        mujoco.mj_step(self.model, self.data, SUBSTEPS)
        observation = self.observe()
        reward = -np.linalg.norm(observation["to_target"]) - 0.01 * np.square(action).sum()
        return observation, float(reward), False, False, {}

    def observe(self):
        mujoco.mj_forward(self.model, self.data)
        angles = np.cumsum(self.data.qpos)
        return {
            "angles": np.float32([*np.cos(angles), *np.sin(angles)]),
            "speeds": np.float32(self.data.qvel),
            "to_target": np.float32(self.data.mocap_pos[0] - self.data.site("hand").xpos)[:2],
        }

    def render(self):
        self.renderer = self.renderer or mujoco.Renderer(self.model, 480, 480)
        self.renderer.update_scene(self.data, camera="above")
        return self.renderer.render()

    def close(self):
        if self.renderer:
            self.renderer.close()
