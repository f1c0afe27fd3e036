"""The worked example of docs/transports/custom.md, installed as a user would install it."""

import re
import shutil
import sys

from tests.test_docs import ROOT, blocks_of, run_session


def test_the_spool_example(project):
    source = shutil.copytree(ROOT / "docs/examples/spool", project.folder / "source")
    site = project.folder / "site"
    project.execute(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, source)
    (source / "messenger_spool.py").unlink()
    project.variables["PYTHONPATH"] = str(site)
    suite = project.spawn(sys.executable, "-m", "pytest", "-q", f"--basetemp={project.folder}/tmp", source)

    entry_point, test, session = blocks_of("docs/transports/custom.md")
    assert entry_point.code in (source / "pyproject.toml").read_text()
    assert test.code == (source / "test_spool.py").read_text()
    run_session(project, session.code)
    assert (project.folder / "queues/emails/held").is_dir()

    assert suite.wait(100) == 0, suite.output
    assert re.search(r"\d+ passed, 3 skipped", suite.output)  # it does not claim to fence
