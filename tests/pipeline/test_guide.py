"""docs/own-env.md, followed in an empty folder with fewer steps and seeds."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import imageio_ffmpeg
import matplotlib.image
import pytest
import yaml
from support import ROOT, cli, progress, train_here

import headrace

GUIDE = (ROOT / "docs/own-env.md").read_text(encoding="utf-8")
COMMANDS = [shlex.split(line)[1:] for line in GUIDE.splitlines() if line.startswith("headrace ")]


@pytest.fixture(autouse=True)
def the_guides_files(in_empty_folder):
    for name, content in re.findall(r"```\w+\n# (\S+)\n(.*?)```", GUIDE, re.DOTALL):
        Path(name).write_text(content, encoding="utf-8")


def test_from_a_class_to_an_onnx_file():
    check, train, plot, video, other_env, export = COMMANDS[:6]
    assert re.search(r"(?s)steps per second.*Replay: 17 MB.*samplers: 1.*Nothing stands in the way", cli(*check).stdout)
    trained = cli(*train, "--seeds", "0,1", "--steps", 2000)
    assert trained.returncode == 0 and "(95% interval, 2 seeds)" in trained.stdout
    assert cli(*train, "--seeds", "0-1", "--steps", 2000).stdout == trained.stdout
    assert re.match(r"sac on my_plant:Tank: -\d.* \(95% interval, 2 seeds\), at steps 2000", cli(*plot).stdout)
    assert matplotlib.image.imread("plot.png").std() > 0

    usual, leakier = (cli(*command).stdout for command in (video, other_env))
    assert usual.split()[1] != leakier.split()[1]
    assert imageio_ffmpeg.count_frames_and_secs(usual.split()[-1])[0] == 50
    assert cli(*export).returncode == 0
    low, high = runpy.run_path("device.py")["actions"]
    assert low > 0.6 and high < 0.4


def test_its_wrappers_encoder_and_algorithm_work_together():
    settings = yaml.safe_load(re.search(r"```yaml\n(env:.*?)```", GUIDE, re.DOTALL)[1])
    algo = {"name": "my_algorithm:CalmSac", "calm": 50, "encoder": {"id": "my_encoder:Waves", "kwargs": {"width": 7}}}
    run = train_here(**settings, algo=algo, steps=400, log={"every": 100})
    policy = headrace.load(run)
    assert policy.model.algorithm.policy.body.encoder.own.linear.weight.shape == (7, 4)
    assert progress(run)[-1]["effort"] < 0.01 and policy.predict([[1, 0], [1, 1]]) == pytest.approx([0.5], abs=0.05)


def test_a_script_passes_its_own_class():
    script = Path("my_plant.py").read_text() + (
        "if __name__ == '__main__':\n"
        "    import functools, headrace\n"
        "    run = headrace.train(functools.partial(Tank, leak=0.3), env={'max_episode_steps': 5}, steps=20)\n"
        "    print((run.path / 'config.yaml').read_text())\n"
    )
    Path("script.py").write_text(script)
    result = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert "id: script:Tank\n  kwargs:\n    leak: 0.3" in result.stdout, result.stderr
