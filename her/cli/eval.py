import argparse
import contextlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from her.cli.options import add_policy_options, literal, task_options
from her.engine.ranks import world
from her.errors import InputError
from her.evaluation.conduct import conduct_line
from her.evaluation.robustness import sweep_conditions
from her.evaluation.success import evaluate


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_policy_options(parser, episodes=100)
    parser.add_argument("--json", action="store_true", help="print one JSON object, with every episode")
    parser.add_argument(
        "--plot", type=Path, metavar="FILE", help="draw success over the goals' space, or over what is varied"
    )
    parser.add_argument("--real-time", action="store_true", help="step at the policy's period, and count overruns")
    parser.add_argument(
        "--vary", action="append", metavar="NAME=A,B", help="delay, noise, or an argument of the task; repeatable"
    )
    options = parser.parse_args(arguments)
    if options.plot:
        from her.reports import figures, goal_map  # Matplotlib takes a while to import

        figures.require_picture_name(options.plot)
    if options.vary:
        _vary(options)
        return
    with contextlib.redirect_stdout(sys.stderr):  # a task that prints must not spoil the result
        result = evaluate(
            options.policy,
            options.env,
            episodes=options.episodes,
            seed=options.seed,
            env_kwargs=options.env_kwargs,
            wrapper=options.wrapper,
            actor=options.actor,
            real_time=options.real_time,
        )
    if world().rank > 0:
        return
    print(json.dumps(result) if options.json else _summary(result) + _which_policy(result))
    if "conduct" in result and not options.json:
        print(conduct_line(result["conduct"]))
    if options.plot:
        figures.save_figure(goal_map.goal_map(result), options.plot)


def _vary(options: argparse.Namespace) -> None:
    from her.reports import figures, robustness

    if options.real_time:
        raise InputError("--vary plays as fast as it can. Leave out --real-time.")
    varied: dict[str, Sequence[Any]] = {}
    for word in options.vary:
        name, _, text = word.partition("=")
        values = [value.strip() for value in text.split(",")]
        if not (name.isidentifier() and all(values)) or name in varied:
            raise InputError(f"--vary takes each name once, with its values, as in delay=0,1,2, and not {word!r}.")
        varied[name] = list(map(literal, values))
    with contextlib.redirect_stdout(sys.stderr):
        result = sweep_conditions(options.policy, varied, options.episodes, options.seed, **task_options(options))
    if world().rank == 0:
        print(json.dumps(result) if options.json else robustness.table(result).rstrip())
        if options.plot:
            figures.save_figure(robustness.figure(result), options.plot)


def _which_policy(result: dict[str, Any]) -> str:
    which = {"best": "the run's best policy", "last": "the run's last policy", "shipped": "the shipped policy"}
    steps = result["policy_steps"]
    since = f", from step {steps:,}" if isinstance(steps, int) else ""
    return f", with {which.get(result['policy'], 'the given policy')}{since}"


def _summary(result: dict[str, Any]) -> str:
    summary = f"mean return {result['mean_return']:.4g} over {result['episodes']} episodes"
    if result["success_rate"] is None and result["std_return"] > 0:
        summary += " (95% interval {:.4g} to {:.4g})".format(*result["return_interval"])
    if result["success_rate"] is not None:
        low, high = result["interval"]
        summary = f"success rate {result['success_rate']:.3f} (95% interval {low:.3f} to {high:.3f}), {summary}"
    if "period" in result:
        summary += f", {result['overruns']} steps over the period of {result['period']:g} s"
        summary += f" (by up to {result['worst_overrun']:.3g} s)" * bool(result["overruns"])
    return f"{result['env']}: {summary}"
