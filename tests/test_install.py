"""The package installed into a new virtual environment, with this environment's dependencies."""

import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest
from helpers.files import ROOT

pytestmark = pytest.mark.slow


def run_checked(*command, **options):
    """Run `command`, which must succeed, and return its standard output."""
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_demo_runs_when_installed_beside_user_modules_of_the_same_names(origin, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "*.egg-info", "stagesweep-demo")
    )
    if origin == "wheel":
        run_checked(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source)
        target = next((tmp_path / "dist").glob("*.whl"))
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for arguments in (["init"], ["add", "."], ["commit", "-m", "Add all"]):
            run_checked(*git, *arguments)
        target = f"git+{source.as_uri()}"
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    python = environment / "bin" / "python"
    run_checked(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", target)
    shutil.rmtree(source)
    site = next(environment.glob("lib/*/site-packages"))
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    home = tmp_path / "home"
    home.mkdir()
    for name in ("data", "models"):
        (home / f"{name}.py").write_text("raise SystemExit('a module of the user was imported')")

    module_path = run_checked(
        python, "-c", "import stagesweep.data as d; print(d.__file__)", cwd=home
    )
    demo_output = run_checked(
        environment / "bin" / "stagesweep", "demo", "--set", "seeds=1", cwd=home
    )

    assert module_path.startswith(str(site))
    assert "Wilcoxon" in demo_output
    assert (home / "stagesweep-demo" / "report" / "index.html").exists()
