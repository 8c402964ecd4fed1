"""What a user installs: a wheel, built from the source archive."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
FOLDERS = {
    "ledger": "ledger",
    "tools": "ledger/tools",
    "adapters": "ledger/adapters",
    "migrations": "ledger/migrations",
}


def run(*command, **options):
    env = os.environ | {"PYTHONPATH": ""}  # It might lead to the checkout.
    done = subprocess.run(command, env=env, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_wheel(source):
    for folder in FOLDERS:
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=ignore)
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    run(sys.executable, "-m", "build", "--no-isolation", cwd=source)
    return next(source.glob("dist/*.whl"))


def test_the_wheel_has_every_file_and_runs_the_demo_beside_a_users_modules(tmp_path):
    wheel = build_wheel(source := tmp_path / "source")
    in_tree = {
        f"{package}/{Path(parent, name).relative_to(source / folder).as_posix()}"
        for folder, package in FOLDERS.items()
        for parent, _, names in os.walk(source / folder)
        for name in names
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == in_tree

    # It borrows the dependencies. A path in a .pth file does not bring the editable install.
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(*pip, "install", "--no-deps", "--no-index", "--no-compile", wheel)
    packages = next(tmp_path.glob("venv/lib/*/site-packages"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)

    (project := tmp_path / "project").mkdir()
    for name in ("tools", "adapters", "migrations"):
        (project / f"{name}.py").write_text("MINE = True\n")
    printed = run(python.with_name("ledger"), "demo", "out", cwd=project)
    assert "is intact" in printed
    program = "import tools, ledger.tools; print(tools.MINE, ledger.tools.__file__)"
    assert run(python, "-c", program, cwd=project).startswith(f"True {packages}")
