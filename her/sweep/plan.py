"""A sweep's runs: seeds times a grid of settings, each checked before any starts."""

import contextlib
import itertools
import json
import math
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from her.errors import HerError, InputError
from her.formats import config_file, limits
from her.reports.record import Record, read_run
from her.run.config import Config, every_setting
from her.run.resuming import stored_settings
from her.run.starting import check_config
from her.run.stopping import PROTOCOL
from her.settings.fields import Spec, as_table
from her.settings.run import CHANGEABLE, RunSettings
from her.user_code import trust

_SEED = Spec("seeds", int, low=0)
_LONGEST_NAME = 80
# Quoted text, or one character. An apostrophe inside a word opens no quotation.
_TOKEN = re.compile(r"""(?s)(?<!\w)"[^"]*"|(?<!\w)'[^']*'|.""")


@dataclass(frozen=True)
class Job:
    folder: Path
    flags: list[str]  # of her train, without the folder
    steps: int
    threads: int
    code_flags: list[str]  # of her eval, which let it import the code that the user has named

    @property
    def started(self) -> bool:
        return (self.folder / config_file.FILE_NAME).exists()

    @property
    def log(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.log")

    def steps_done(self) -> int:
        """As far as its last evaluation. A run that has finished counts as having done all."""
        with contextlib.suppress(HerError):
            run = read_run(self.folder)
            if run.rows:
                ended = run.about.get("finished_at") == run.steps and run.settings["steps"] == self.steps
                return self.steps if ended else min(run.steps, self.steps - 1)
        return 0


def plan(
    out: Path,
    flags: list[str],
    grid: Sequence[str],
    seeds: Sequence[str],
    ranks: int,
    parse: Callable[[list[str]], Config],
) -> list[Job]:
    """`parse` turns the flags of her train into a config."""
    axes = _axes(grid)
    numbers = [_SEED.parse(seed) for seed in seeds]
    if len(set(numbers)) < len(numbers):
        raise InputError("--seeds has a seed twice, and the same seed gives the same run. Name each once.")
    count = len(numbers) * math.prod(map(len, axes.values()))
    if count > limits.SWEEP_RUNS:
        raise InputError(f"That is {count:,} runs, and a sweep's limit is {limits.SWEEP_RUNS:,}. Split it up.")
    jobs: list[Job] = []
    variants: dict[str, str] = {}  # folder names, by their settings
    for values in itertools.product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        own = [*flags, *(word for name, value in point.items() for word in _flag(name, value))]
        config = parse(own)
        name = _folder_name(point)
        if config.resume or "seed" in config.typed:
            raise InputError(
                "A sweep resumes by itself, and takes its seeds from --seeds. Leave out --resume and --seed."
            )
        twin = variants.setdefault(json.dumps(config.given, sort_keys=True), name)
        if twin != name or len(variants) * len(numbers) == len(jobs):
            raise InputError(f"--grid gives the same settings twice, as {twin} and {name}. Name each value once.")
        settings, inputs = check_config(config)
        named = trust.code_names(config.given)
        code = [f"--{key}={word}" for key in ("env", "wrapper", "actor") for word in named.get(key, ())]
        for seed in numbers:
            job = Job(out / name / f"seed-{seed}", [*own, f"--seed={seed}"], settings.steps, settings.threads, code)
            if job.started:
                _require_same(job, config, settings, inputs, ranks)
            jobs.append(job)
    return jobs


def _axes(grid: Sequence[str]) -> dict[str, list[str]]:
    axes = {}
    for word in grid:
        key, _, text = word.partition("=")
        setting, dot, inner = key.partition(".")
        name = setting.replace("-", "_") + dot + inner
        values = [value.strip() for value in _split(word, text)]
        if not all(values):
            raise InputError(f"--grid takes NAME=VALUE,VALUE, such as gamma=0.9,0.95, not {word!r}.")
        if name in axes or name in ("out", "resume"):
            raise InputError(f"--grid cannot take {name} here. Give each setting once, with all its values.")
        axes[name] = values
    return axes


def _split(word: str, text: str) -> list[str]:
    """At the commas that lie outside brackets and quotes."""
    values = [""]
    depth = 0
    for token in _TOKEN.findall(text):
        depth += (token in ("[", "(", "{")) - (token in ("]", ")", "}"))
        if token == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += token
    if depth:
        raise InputError(f"The brackets in --grid {word} do not pair up. Write lists as NAME=[1,2],[3,4].")
    return values


def _flag(name: str, value: str) -> list[str]:
    """env_kwargs.size stands for one key of a table, and [a,b] for a setting that takes several values."""
    setting, dot, key = name.partition(".")
    spec = every_setting().get(setting)
    if spec and spec.several and value.startswith("[") and value.endswith("]"):
        items = [item.strip(" '\"") for item in value[1:-1].split(",") if item.strip()]
        return [f"--{setting}={item}" for item in (items if spec.kind is str else [",".join(items)])]
    return [f"--{setting}", f"{key}={value}"] if dot else [f"--{setting}={value}"]


def _folder_name(point: dict[str, str]) -> str:
    text = ",".join(f"{name}={value}" for name, value in point.items())
    safe = re.sub(r"[^\w.,=+-]", "_", text)[:_LONGEST_NAME]
    return safe if safe == text else f"{safe}-{zlib.crc32(text.encode(errors='surrogateescape')):08x}"


def _require_same(job: Job, config: Config, settings: RunSettings, inputs: dict[str, str], ranks: int) -> None:
    """A finished run is skipped, so it must be the run that is asked for."""
    run = read_run(job.folder)
    chosen = set(run.about.get("chosen", ()))
    try:
        stored = stored_settings(job.folder, {name: value for name, value in config.given.items() if name != "seed"})
        if dropped := sorted(chosen - config.given.keys() - CHANGEABLE - {"seed"}):
            raise InputError(f"It was started with {dropped[0]} = {stored[dropped[0]]!r}, which is now left out.")
        wanted = as_table(settings)
        for name in sorted({*PROTOCOL, "label"} & (chosen | config.given.keys()) - {"steps"}):
            if run.settings[name] != wanted[name]:
                raise InputError(f"It has {name} = {run.settings[name]!r}, and this sweep has {wanted[name]!r}.")
        _require_fitting_results(run, job.steps, inputs, ranks)
    except InputError as error:
        raise InputError(f"{job.folder} holds another run, so choose another --out. {error}") from error


def _require_fitting_results(run: Record, steps: int, inputs: dict[str, str], ranks: int) -> None:
    if not run.rows:
        return
    if steps < run.settings["steps"] and (run.finished or run.steps >= steps):
        raise InputError(f"It has trained with steps = {run.settings['steps']}, and this sweep has only {steps}.")
    if run.ranks != ranks:
        raise InputError(f"It has trained with --ranks {run.ranks}, and this sweep has {ranks}.")
    # An unfinished run may have needed the edit to go on. Its resume records both versions of the file.
    changed = [name for name, now in inputs.items() if not run.inputs.get(name, now).endswith(now)]
    if changed and run.finished:
        raise InputError(f"It finished before {changed[0]} was changed.")
