"""Flags that several commands share."""

import argparse
import ast
import json
from typing import Any

from her.user_code import plugins

POLICY_HELP = "a run folder (its best policy), its checkpoint folder, a policy file, or a shipped policy's task id"


class KeywordArguments(argparse.Action):
    """Collects KEY=VALUE words into a dict. A value is a literal if it reads as one, else text."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, words: Any, option: Any = None) -> None:
        values = dict(getattr(namespace, self.dest, None) or {})
        for word in words:
            key, equals, text = word.partition("=")
            if not equals or not key.isidentifier():
                parser.error(f"{option} takes KEY=VALUE words, not {word!r}")
            values[key] = literal(text)
        setattr(namespace, self.dest, values)


class ImportedAid(argparse.Action):
    """A policy finds the classes of its inputs and planners among those that have been imported."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, name: Any, option: Any = None) -> None:
        plugins.load(name, "aid")


def literal(text: str) -> Any:
    for read in (json.loads, ast.literal_eval):
        try:
            return read(text)
        except (ValueError, SyntaxError, RecursionError, MemoryError):
            continue
    return text


def add_policy_options(parser: argparse.ArgumentParser, episodes: int) -> None:
    parser.add_argument("policy", help=POLICY_HELP)
    add_task_options(parser)
    parser.add_argument("--episodes", default=episodes, metavar="N", help=f"default: {episodes}")
    parser.add_argument("--seed", default=0, metavar="S", help="chooses the episodes (default: 0)")


def add_task_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--env", metavar="ID", help="the task (default: the one it was trained on)")
    parser.add_argument(
        "--env-kwargs", nargs="+", action=KeywordArguments, metavar="KEY=VALUE", help="arguments for the task"
    )
    parser.add_argument(
        "--wrapper", action="append", metavar="module:Name", help="repeatable (default: those it was trained with)"
    )
    add_actor_option(parser)


def add_actor_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--actor", metavar="module:Name", help="vouch for the actor that the policy names")
    parser.add_argument("--aid", action=ImportedAid, metavar="module:Name", help="vouch for an aid's inputs or planner")


def task_options(options: argparse.Namespace) -> dict[str, Any]:
    """What `open_trained` takes."""
    return {"env": options.env, "kwargs": options.env_kwargs, "wrapper": options.wrapper, "actor": options.actor}


def outcome(final_flags: list[float]) -> str:
    flagged = any(flag in (0, 1) for flag in final_flags)
    return f"{len(final_flags)} episodes" + (f", {final_flags.count(1)} successful" if flagged else "")
