"""What a newcomer does first: the README's demo, and a first message from an installed package."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.test_docs import ROOT, blocks_of, run_session


def test_the_readme_names_real_make_targets():
    (commands,) = [block.code for block in blocks_of("README.md") if block.language == "sh"]
    for line in commands.splitlines():
        if line.startswith("make"):
            subprocess.run(
                [*line.partition("#")[0].split(), "--dry-run"], cwd=ROOT, check=True, capture_output=True
            )


def test_the_demo_shows_threads_a_retry_and_a_parked_failure(project):
    done = project.execute("sh", ROOT / "docs/examples/demo/run.sh")
    assert done.stdout.count("sent to") == 7
    assert all(f"on messenger-{number}," in done.stdout for number in range(1, 5))
    assert "7 handled, 1 retried, 1 parked" in done.stderr
    assert "Unrecoverable: no such domain" in done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository with the project's sources as they are now, and no leftovers of an earlier build."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("messenger", "middleware", "transports"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "test"]):
        subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.timeout(600)
def test_an_installed_wheel_runs_the_readme_with_no_server_and_then_on_redis(project, source, redis_server):
    project.execute(sys.executable, "-m", "pip", "wheel", "--no-deps", f"git+{source.as_uri()}", timeout=240)
    (wheel,) = project.folder.glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    files = {str(path.relative_to(source)) for path in source.glob("[mt]*/**/*") if path.is_file()}
    assert packed == {name if name.startswith("messenger/") else f"messenger/{name}" for name in files}

    project.execute(sys.executable, "-m", "venv", "--without-pip", "env")
    project.execute(
        sys.executable, "-m", "pip", "--python", "env", "install", "--no-compile", wheel, timeout=300
    )
    project.variables["PATH"] = f"{project.folder}/env/bin:/usr/bin:/bin"
    first_steps = next(block.code for block in blocks_of("README.md") if block.language == "console")
    run_session(project, first_steps)
    assert (project.folder / "messenger.db").exists()

    shadowed = f"cd {source} && python -m messenger --config {project.folder}/messenger.yaml stats"
    assert "hides the installed Messenger" in project.execute("sh", "-c", shadowed, status=2).stderr

    (project.folder / "messenger.db").unlink()
    project.variables["MESSENGER_DSN"] = f"{redis_server.dsn.rstrip('/').removesuffix('/0')}/9"
    run_session(project, first_steps.replace("$ messenger init", "$ true"))
    assert not (project.folder / "messenger.db").exists()
