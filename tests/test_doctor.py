"""`her doctor` gives the remedy that fits the fault."""

import os

import pytest

import her
from her.cli import doctor


@pytest.mark.parametrize(
    ("complaint", "remedy"),
    [
        ("Refusing root. To override this, add --allow-run-as-root", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"),
        ("There are not enough slots available", "not enough slots available Run `mpirun"),
        ("her.errors.InputError: Python loads another library.", "first on PATH"),
    ],
)
def test_only_a_launcher_of_another_library_is_blamed_on_the_path(complaint, remedy, tmp_path, monkeypatch):
    (tmp_path / "mpirun").write_text(f"#!/bin/sh\necho '{complaint}' >&2\nexit 1\n")
    (tmp_path / "mpirun").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    with pytest.raises(her.HerError, match=remedy) as refusal:
        doctor._mpi()
    assert ("PATH" in str(refusal.value)) == ("PATH" in remedy)
