import os
import shutil
import subprocess
import sys
import zipfile

from support import TESTS


def test_the_wheel_holds_every_module_under_the_one_name_and_trains(tmp_path):
    root, source = TESTS.parent, tmp_path / "source"
    for folder in ("headrace", "services"):
        shutil.copytree(root / folder, source / folder, symlinks=True)
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(root / file, source)
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        modules = {name for name in wheel.namelist() if name.endswith(".py")}
        wheel.extractall(tmp_path / "installed")
    own = {f"{path.relative_to(root)}" for path in (root / "headrace").rglob("*.py")}
    services = {f"headrace/{path.relative_to(root)}" for path in (root / "services").rglob("*.py")}
    assert modules == own | services

    script = "import headrace; print(headrace.__file__, headrace.train('CartPole-v1', steps=1010).summary['updates'])"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "installed")}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result.stdout == f"{tmp_path}/installed/headrace/__init__.py 10\n", result.stderr
