import shutil
import subprocess
import sys
import zipfile

from support import TESTS


def test_the_wheel_holds_every_module_under_the_one_name(tmp_path):
    root, source = TESTS.parent, tmp_path / "source"
    for folder in ("headrace", "services"):
        shutil.copytree(root / folder, source / folder, symlinks=True)
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(root / file, source)
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        modules = {name for name in wheel.namelist() if name.endswith(".py")}
    own = {f"{path.relative_to(root)}" for path in (root / "headrace").rglob("*.py")}
    services = {f"headrace/{path.relative_to(root)}" for path in (root / "services").rglob("*.py")}
    assert modules == own | services
