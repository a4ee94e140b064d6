"""Rewrites the generated parts of the README and the docs, from the code and from results/.

python docs/generate.py [--figures]

A part lies between `<!-- WORDS -->` and `<!-- end -->`. Its words are one of:

    settings NAME                          a table of that algorithm's own settings, or of the run's
    table [--threshold X] PATTERN...       what `her table` gives for those folders of results/
    references PATTERN...                  untrained policies' returns, from those runs' final.json
    suite PATTERN...                       each task's steps and final success, and the mean of those finals
    finals PATTERN...                      each run's steps and final success
    wirings PATTERN...                     success on each wiring of results/scripts/wirings.py, from the same
    jobs PATTERN...                        each job's seeds, as results/scripts/jobs.py judged them, from the same
    sensors PATTERN...                     each run's success and conduct, with what that script's --sensors adds
"""

import argparse
import re
import shlex
import sys
from pathlib import Path
from statistics import mean, median

from PIL import Image

import her
from her import algos
from her.reports.figures import Picture, save_figure
from her.reports.runs import find_runs, group_seeds
from her.reports.tables import cells, first_reaching, markdown
from her.settings.fields import as_table, specs
from her.settings.run import RunSettings

ROOT = Path(__file__).resolve().parent.parent
FIGURES = {
    "curves": "FetchReach-v4/default-* FetchPush-v4/default-* FetchPickAndPlace-v4/default-* FetchSlide*/* "
    "Hand*/default-*",
    "no-preset": "imperfect*/default-*",
    "learners": "FetchPush-v4/td3-* FetchPush-v4/sac-* FetchPush-v4/tqc-*",
    "demonstrations": "*/*demos-*",
    "baselines": "CartPole-v1/ppo-seed* CartPole-v1/reinforce-seed* CartPole-v1/dqn-seed* Pendulum-v1/*",
    "pixels": "her_Spotlight-v0/* Fetch*/camera-*",
    "key-door": "her_KeyDoor-v0/*",
    "maddpg": "*/maddpg-*",
}


def folders(patterns):
    return [folder for pattern in patterns for folder in sorted((ROOT / "results").glob(pattern))]


def settings(name):
    kind = RunSettings if name == "run" else algos.settings_class(name)
    shared = specs(algos.settings_class("ddpg-her")) if name in ("td3", "sac", "tqc") else {}
    defaults = as_table(kind())
    lines = ["| Setting | Default | Meaning |", "|---|---|---|"]
    for spec in (spec for spec in specs(kind).values() if spec.name not in shared):
        choices = f": {', '.join(spec.choices)}" if spec.choices else ""
        own = ", or `module:Name`" if spec.part and spec.choices else " (`module:Name`)" * spec.part
        meaning = f"{spec.description}{choices}{own}".replace("<", r"\<")
        lines.append(f"| `{spec.name}` | {str(defaults[spec.name]).lower()} | {meaning} |")
    return "\n".join(lines) + "\n"


def table(*words):
    parser = argparse.ArgumentParser()
    parser.add_argument("patterns", nargs="+")
    parser.add_argument("--threshold", type=float)
    parser.add_argument("--medians", action="store_true", help="without each seed's figures")
    parser.add_argument("--timed", action="store_true", help="the runs had a quiet machine, so keep their times")
    parser.add_argument("--no-final", action="store_true", help="the runs stopped at success, so none is final")
    parser.add_argument("--commits", action="store_true", help="add the commit that made each row")
    options = parser.parse_args(words)
    if not folders(options.patterns):
        return "Not run.\n"
    runs = find_runs(folders(options.patterns))
    rows = cells(runs, options.threshold, not options.medians)
    # These tasks have different budgets, so a mean over them would say nothing.
    rows = [row for row in rows if not row[0].startswith("Interquartile")]
    wanted = [0, 1, 2, 3, *[4] * options.timed, *[5] * (not options.no_final)]
    kept = [column for column in wanted if any(row[column] for row in rows[1:])]
    rows = [[row[column] for column in kept] for row in rows]
    if options.commits:
        made_by = [commits(group) for groups in group_seeds(runs).values() for group in groups.values()]
        rows = [[*row, cell] for row, cell in zip(rows, ["Commit", *made_by], strict=True)]
    return markdown(rows)


def commits(runs):
    return ", ".join(sorted({run.about["commit"][:7] for run in runs}))


def references(*patterns):
    found = {run.task: run.final["references"] for run in find_runs(folders(patterns)) if "references" in run.final}
    names = list(next(iter(found.values())))
    rows = [[task, *(f"{own[name]['mean_return']:.1f}" for name in names)] for task, own in found.items()]
    return markdown([["Task", *names], *rows])


def suite(*patterns):
    runs = sorted(find_runs(folders(patterns)), key=lambda run: run.task)
    rates = [run.final["final"]["success_rate"] for run in runs]
    names = (run.task.partition(":")[2].removesuffix("-v0") for run in runs)
    rows = [[name, f"{run.steps:,}", f"{rate:.2f}"] for name, run, rate in zip(names, runs, rates, strict=True)]
    means = [f"Mean of {len(runs)}", f"{mean(run.steps for run in runs):,.0f}", f"{mean(rates):.3f}"]
    return markdown([["Task", "Decisions", "Final"], *rows, means])


def finals(*patterns):
    rows = [["Task", "Seed", "Steps", "Final"]]
    for run in find_runs(folders(patterns)):
        rate = run.final["final"]["success_rate"]
        rows.append([run.task, str(run.settings["seed"]), f"{run.steps:,}", f"{rate:.3f}"])
    return markdown(rows)


def wirings(*patterns):
    (recipes,) = group_seeds(find_runs(folders(patterns))).values()
    rows = []
    for recipe, runs in recipes.items():
        names = list(runs[0].final["wirings"])
        rates = [[run.final["wirings"][name] for run in runs] for name in names]
        each = [": " + ", ".join(f"{rate:.3f}" for rate in own) if len(own) > 1 else "" for own in rates]
        rows.append([recipe, *(f"{median(own):.3f}{seeds}" for own, seeds in zip(rates, each, strict=True))])
    return markdown([["Policy", *names], *rows])


def jobs(*patterns):
    rows = [["Job", "Mark", "Steps to the mark", "Final", "Hits", "Judge disagrees"]]
    for folder in folders(patterns):
        runs = sorted(find_runs([folder]), key=lambda run: run.settings["seed"])
        mark, last = runs[0].settings["stop_at_success"], [run.final["final"] for run in runs]
        firsts = [(first_reaching(run, "success_rate", mark), run.steps) for run in runs]
        steps = [f"{round(row['steps'], -3):,.0f}" if row else f"not in {round(most, -3):,}" for row, most in firsts]
        rates = [f"{own['success_rate']:.2f}" for own in last]
        hits = [f"{own['conduct']['hit_share']:.0%}" for own in last]
        judged = " of ".join(str(sum(own[key] for own in last)) for key in ("judge_disagrees", "judged"))
        rows.append([Path(runs[0].task).stem, f"{mark:g}", *map("; ".join, (steps, rates, hits)), judged])
    return markdown(rows)


def sensors(*patterns):
    rows = [["Task", "Seed", "Steps", "Success", "mm/s at the goal", "Hits", "Late: success", "Late: hits"]]
    rows[0] += ["Frozen: hits", "Out of reach: hits", "Weak: success"]
    for folder in folders(patterns):
        (run,) = find_runs([folder])
        final, own = run.final, run.final["final"]
        row = [run.task, str(run.settings["seed"]), f"{run.steps:,}", f"{own['success_rate']:.2f}"]
        row += [f"{1000 * own['conduct']['speed_at_goal']:.1f}", f"{own['conduct']['hit_share']:.0%}"]
        hits = [f"{final[key]['conduct']['hit_share']:.1%}".replace(".0", "") for key in ("late", "frozen", "far")]
        late, weak = (f"{final[key]['success_rate']:.2f}" if key in final else "" for key in ("late", "weak"))
        rows.append([*row, late, *hits, weak])
    return markdown(rows)


PARTS = {part.__name__: part for part in (finals, jobs, references, sensors, settings, suite, table, wirings)}


def generated(text):
    def part(match):
        kind, *words = shlex.split(match[2])
        return match[1] + PARTS[kind](*words)

    return re.sub(rf"(?s)(<!-- ((?:{'|'.join(PARTS)}) [^\n]*?) -->\n).*?(?=<!-- end -->)", part, text)


def pages():
    return [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def bit_flip_figure():
    figure = Picture(figsize=(5, 3.2), layout="constrained")
    axes = figure.subplots()
    for relabel, label in (("future", "with hindsight"), ("none", "without")):
        runs = find_runs(folders([f"her_BitFlip-v0/*-{relabel}-*"]))
        points = sorted((run.settings["env_kwargs"]["n_bits"], run.final["final"]["success_rate"]) for run in runs)
        axes.plot(*zip(*points, strict=True), marker="o", label=label)
    axes.set(title="her/BitFlip-v0, one seed a point", xlabel="bits", ylabel="final success rate", ylim=(-0.03, 1.03))
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


if __name__ == "__main__":
    for page in pages():
        page.write_text(generated(page.read_text()))
    if "--figures" in sys.argv:
        for name, patterns in FIGURES.items():
            her.plot(folders(patterns.split()), out=(file := ROOT / f"assets/{name}.png"))
            # With a palette, a plot takes a quarter of the space in the repository.
            Image.open(file).convert("RGB").quantize(method=Image.Quantize.FASTOCTREE).save(file, optimize=True)
        save_figure(bit_flip_figure(), ROOT / "assets/bit-flip.png")
