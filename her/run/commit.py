"""Finds the git commit that this copy of her comes from."""

import functools
import importlib.metadata
import json
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlsplit

UNKNOWN = "unknown"
_ROOT = Path(__file__).resolve().parents[2]  # a checkout, or the folder that pip installed into


@functools.cache
def commit(root: Path = _ROOT) -> str:
    """Ends in `-modified` if a checkout has edits to the package."""
    if (root / ".git").exists():
        return _compared(root, root)
    for installed in importlib.metadata.distributions(name="her", path=[str(root)]):
        source = json.loads(installed.read_text("direct_url.json") or "{}")  # pip notes there what it installed from
        if "vcs_info" in source:
            return str(source["vcs_info"]["commit_id"])
        if "dir_info" in source:
            # The clone may have moved on since, so its commit counts only while the files are the same.
            found = _compared(Path(unquote(urlsplit(source["url"]).path)), root)
            return UNKNOWN if found.endswith("-modified") else found
    return UNKNOWN


def _compared(clone: Path, root: Path) -> str:
    """The clone's commit, compared with the package in `root`."""
    git = ["git", "-C", str(root), "-c", "core.fileMode=false", f"--git-dir={clone / '.git'}", "--work-tree=."]
    try:
        head, edits = (
            subprocess.run([*git, *words], stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout
            for words in (["rev-parse", "HEAD"], ["diff-index", "--patch", "HEAD", "--", "her"])
        )
    except (OSError, subprocess.CalledProcessError):
        return UNKNOWN
    return head.decode().strip() + "-modified" * bool(edits)
