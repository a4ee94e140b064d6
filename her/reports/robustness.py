"""Shows the result of `her eval --vary`, as a table or a plot."""

import itertools
from typing import Any

import numpy as np

from her.reports.figures import Picture, as_text
from her.reports.tables import markdown


def table(result: dict[str, Any]) -> str:
    rows = [["Varied", "Value", "Success rate", "95% interval", "Mean return", "Episodes"]]
    watched = all("conduct" in row for row in result["vary"])
    rows[0] += ["mm/s at the goal", "Hits"] * watched
    for row in result["vary"]:
        rate = ["", ""]
        if row["success_rate"] is not None:
            rate = [f"{row['success_rate']:.3f}", "{:.3f} to {:.3f}".format(*row["interval"])]
        rows.append([row["name"], str(row["value"]), *rate, f"{row['mean_return']:.4g}", str(row["episodes"])])
        if watched:
            speed = row["conduct"]["speed_at_goal"]
            rows[-1] += ["" if speed is None else f"{1000 * speed:.1f}", f"{row['conduct']['hit_share']:.0%}"]
    return markdown(rows)


def figure(result: dict[str, Any]) -> Picture:
    groups = {name: list(rows) for name, rows in itertools.groupby(result["vary"], lambda row: row["name"])}
    picture = Picture(figsize=(3.6 * len(groups), 3.2), layout="constrained")
    for axes, (name, rows) in zip(picture.subplots(1, len(groups), squeeze=False)[0], groups.items(), strict=True):
        flagged = all(row["success_rate"] is not None for row in rows)
        key, interval = ("success_rate", "interval") if flagged else ("mean_return", "return_interval")
        scores = np.array([row[key] for row in rows])
        ends = np.array([row[interval] or [row[key]] * 2 for row in rows]).T
        axes.errorbar(range(len(rows)), scores, np.abs(ends - scores), marker="o", capsize=3)
        axes.set_xticks(range(len(rows)), [as_text(str(row["value"])) for row in rows])
        axes.set(xlabel=as_text(name), ylabel=key.replace("_", " "), ylim=(-0.02, 1.02) if flagged else None)
        axes.grid(alpha=0.3)
    picture.suptitle(as_text(result["env"]))
    return picture
