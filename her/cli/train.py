import argparse
import re
from typing import Any

from her import cli
from her.cli.options import KeywordArguments
from her.engine.comm import world
from her.errors import InputError, suggestion
from her.run.config import Config, every_setting, known_settings
from her.run.training import train_since
from her.settings import Spec


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    ranks = world()
    with ranks.ending_job_on_failure(), ranks.together():
        # Rank 0 alone reads the flags and the config file, which other hosts may not have.
        config = _config(parser, arguments) if ranks.rank == 0 else None
    config = ranks.broadcast(config)
    if config is None:
        return
    run = train_since(config, cli.LAUNCHED)
    if run.metrics:
        last = run.metrics[-1]
        score = f"mean return {last['mean_return']:.4g}"
        score = score if run.success_rate is None else f"success rate {run.success_rate:.2f}"
        ranks.note(f"Done: {score} after {run.steps:,} steps and {last['seconds']:.0f} s. Saved in {run.out}")


def _config(parser: argparse.ArgumentParser, arguments: list[str]) -> Config | None:
    parser.usage = "[mpirun -n N] her train (--env ID [--out DIR] | --resume DIR) [options]"
    parser.epilog = (
        "Flags beat the config file, which beats the preset. docs/settings.md has the defaults. "
        "`her train --algo NAME --help` lists another algorithm's settings."
    )
    parser.argument_default = argparse.SUPPRESS
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # argparse takes -1e3 for a flag
    parser.add_argument("--out", metavar="DIR", help="a new folder for the run (default: runs/ID-1, -2, ...)")
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings, such as a run's config.toml")
    parser.add_argument("--resume", metavar="DIR", help="continue this run from its checkpoint")
    known = every_setting()
    chooser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    chooser.add_argument("--algo", nargs="?")
    shown = known_settings(chooser.parse_known_args(arguments)[0].algo)
    for name, spec in (known | shown).items():
        _add_setting(parser, spec, name in shown)
    try:
        values, unknown = parser.parse_known_args([_dashed(word) for word in arguments])
    except SystemExit:  # --help
        return None
    if unknown:
        flags = [_flag(name) for name in ("out", "config", "resume", *known)]
        hint = suggestion(unknown[0].partition("=")[0], flags) or " See `her train --help`."
        raise InputError(f"There is no option {unknown[0]}.{hint}")
    return Config(**vars(values))


def _add_setting(parser: argparse.ArgumentParser, spec: Spec, shown: bool) -> None:
    options: dict[str, Any] = {"metavar": "|".join(spec.choices) or spec.kind.__name__.upper()}
    if spec.optional:
        options["metavar"] += f"|{spec.unset}"
    if spec.kind is dict:
        options = {"nargs": "+", "action": KeywordArguments, "metavar": "KEY=VALUE"}
    elif spec.item is str:
        options = {"action": "append", "metavar": "module:Name"}
    elif spec.kind is bool:
        options = {"nargs": "?", "const": True, "metavar": "true|false"}
    parser.add_argument(_flag(spec.name), help=spec.description if shown else argparse.SUPPRESS, **options)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _dashed(word: str) -> str:
    """Lets --batch_size stand for --batch-size."""
    flag, equals, value = word.partition("=")
    return flag.replace("_", "-") + equals + value if word.startswith("--") else word
