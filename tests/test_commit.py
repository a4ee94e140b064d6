"""about.json names the commit of her that trained a run."""

import json
import shutil
import subprocess

import pytest

from her.run import about
from her.run.commit import commit

found = commit.__wrapped__  # without the cache


@pytest.fixture
def clone(tmp_path):
    folder = tmp_path / "my clone"
    (folder / "her").mkdir(parents=True)
    (folder / "her/a.py").write_text("one = 1\n")
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in ("init -q", "add .", "commit -q --no-gpg-sign -m first"):
        subprocess.run([*git, *words.split()], check=True, capture_output=True)
    return folder, subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def test_a_checkout_gives_its_commit_and_says_if_it_was_edited(clone):
    folder, head = clone
    (folder / "notes.txt").touch()
    assert found(folder) == head
    (folder / "her/a.py").write_text("one = 2\n")
    assert found(folder) == f"{head}-modified"


def test_an_installed_copy_gives_its_commit_where_that_can_be_known(clone):
    folder, head = clone
    site = folder / ".venv/site-packages"  # the repository around it says nothing about it
    shutil.copytree(folder / "her", site / "her")
    (site / "her-0.1.0.dist-info").mkdir()
    assert found(site) == "unknown"
    source = site / "her-0.1.0.dist-info/direct_url.json"
    source.write_text(json.dumps({"url": "https://example.org/her", "vcs_info": {"commit_id": "abc"}}))
    assert found(site) == "abc"
    source.write_text(json.dumps({"url": folder.as_uri(), "dir_info": {}}))
    assert found(site) == head
    (site / "her/a.py").write_text("one = 0\n")
    assert found(site) == "unknown"


def test_a_run_names_every_commit_that_trained_it(point_run, tmp_path, monkeypatch):
    assert about.read_about(point_run.out)["commit"] == commit()
    (tmp_path / "about.json").write_text('{"format_version": 1, "ranks": 2}')
    for name in ("abc", "abc", "def"):
        monkeypatch.setattr(about, "commit", lambda name=name: name)
        about.write_about(tmp_path)
    assert about.read_about(tmp_path).items() >= {"commit": "unknown+abc+def", "ranks": 2}.items()
