import argparse
import contextlib
import re
import sys
from pathlib import Path
from typing import Any

from her import cli
from her.cli.options import KeywordArguments
from her.engine.ranks import world
from her.errors import InputError
from her.formats import config_file
from her.formats.migrations import SUCCESSORS
from her.run.config import Config, every_setting, known_settings
from her.run.training import train_since
from her.settings.fields import Spec, hint_for, specs
from her.settings.run import RunSettings
from her.user_code import trust

_USAGE = "[mpirun -n N] her train (--env ID | --dataset ID | --resume DIR) [--out DIR] [options]"
_COMMON = ("steps", "seed", "algo", "env_kwargs", "wrapper", "eval_every", "stop_at_success", "device")


def main(parser: argparse.ArgumentParser, arguments: list[str], usage: str = _USAGE) -> None:
    def read() -> Config | None:
        with contextlib.suppress(SystemExit):  # as after --help
            return config_from(parser, arguments, usage)
        return None

    ranks = world()
    with ranks.ending_job_on_failure():
        config = ranks.on_rank_0(read)
    if config is None:
        return
    with contextlib.redirect_stdout(sys.stderr):  # a task that prints must not spoil the result
        run = train_since(config, cli.LAUNCHED)
    if run.metrics:
        last = run.metrics[-1]
        score = "" if last["mean_return"] is None else f"mean return {last['mean_return']:.4g} after "
        score = score if run.success_rate is None else f"success rate {run.success_rate:.2f} after "
        unit = "updates" if run.policy.origin.get("dataset") else "steps"
        ranks.note(f"Done: {score}{run.steps:,} {unit} and {last['seconds']:.0f} s. Saved in {run.out}")


def config_from(parser: argparse.ArgumentParser, arguments: list[str], usage: str = _USAGE) -> Config:
    parser.usage = usage
    parser.epilog = (
        "Flags beat the config file, which beats the preset. docs/reference/settings.md has the defaults. "
        "`her train --algo NAME --help` lists another algorithm's settings."
    )
    parser.argument_default = argparse.SUPPRESS
    words = _normalised(arguments)
    shown = known_settings(*_code_in(words))
    known = every_setting() | shown
    common = parser.add_argument_group("what most runs need")
    others = parser.add_argument_group("other settings of the run")
    algorithm = parser.add_argument_group("settings of the algorithm")
    _add_setting(common, known["env"], shown=True)
    common.add_argument("--out", metavar="DIR", help="a new folder for the run (default: runs/ID-1, -2, ...)")
    common.add_argument("--resume", metavar="DIR", help="continue this run from its checkpoint")
    common.add_argument("--config", metavar="FILE", help="a TOML file of settings, such as a run's config.toml")
    others.add_argument("--updates", metavar="N", help="the budget of a run on a --dataset")
    for name in [*_COMMON, *(name for name in known if name not in ("env", *_COMMON))]:
        group = common if name in _COMMON else others if name in specs(RunSettings) else algorithm
        _add_setting(group, known[name], name in shown)
    values, unknown = parser.parse_known_args(words)
    if unknown:
        flag = unknown[0].partition("=")[0]
        flags = [_flag(name) for name in ("out", "config", "resume", "updates", *known)]
        name = flag.lstrip("-").replace("-", "_")
        raise InputError(f"There is no option {unknown[0]}.{hint_for(name if name in SUCCESSORS else flag, flags)}")
    if "label" in values:  # an ASCII locale passes on the bytes of other characters undecoded
        values.label = values.label.encode(errors="surrogateescape").decode(errors="replace")
    return Config(**vars(values))


def _add_setting(parser: Any, spec: Spec, shown: bool) -> None:
    options: dict[str, Any] = {"metavar": "|".join(spec.choices) or spec.kind.__name__.upper()}
    if spec.optional:
        options["metavar"] += f"|{spec.unset}"
    if spec.part:
        options["metavar"] = "|".join([*spec.choices, "module:Name"])
    if spec.kind is dict:
        options = {"nargs": "+", "action": KeywordArguments, "metavar": "KEY=VALUE"}
    elif spec.several and spec.kind is str:
        options["action"] = "append"
    elif spec.kind is bool:
        options = {"nargs": "?", "const": True, "metavar": "true|false"}
    parser.add_argument(
        _flag(spec.name), help=spec.description.replace("%", "%%") if shown else argparse.SUPPRESS, **options
    )


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _code_in(words: list[str]) -> tuple[Any, Any]:
    """The algorithm and the aids decide which flags there are. A flag, a config file or a resumed run names them."""
    chooser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("--algo", "--config", "--resume"):
        chooser.add_argument(flag, nargs="?")
    chooser.add_argument("--aid", action="append")
    chosen = chooser.parse_known_args(words)[0]
    file = Path(chosen.config or Path(chosen.resume or "", config_file.FILE_NAME)).expanduser()
    if not ((chosen.config or chosen.resume) and file.is_file()):
        return chosen.algo, chosen.aid
    stored = config_file.read_config(file)
    typed = {word.partition("=")[0][2:].replace("-", "_") for word in words if word.startswith("--")}
    if not chosen.config or trust.is_in_run(file):  # reading their flags imports them
        trust.require_for_run(file.parent, stored, typed)
    return chosen.algo or stored.get("algo"), chosen.aid or stored.get("aid")


def _normalised(arguments: list[str]) -> list[str]:
    """Lets --batch_size stand for --batch-size, and joins -1e3 to its flag, since argparse would take it for one."""
    words: list[str] = []
    for word in arguments:
        flag, equals, value = word.partition("=")
        if word.startswith("--"):
            words.append(flag.replace("_", "-") + equals + value)
        elif re.match(r"-\.?\d", word) and words and re.fullmatch(r"--[\w-]+", words[-1]):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words
