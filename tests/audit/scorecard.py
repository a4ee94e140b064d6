"""As a pytest plugin, writes one pass of the audit to HER_AUDIT_CARD. As a script, prints such files side by side."""

import collections
import json
import os
import re
import sys
import zlib
from pathlib import Path

_INEQUALITY = re.compile(r"[-+*/\d.e() ]+ [<>]=? [-+*/\d.e() ]+")

_outcomes = {}
_scores = collections.defaultdict(lambda: collections.defaultdict(list))


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        _outcomes[report.nodeid] = (
            "FAILED" if _outcomes.get(report.nodeid) == "FAILED" or report.failed else report.outcome
        )


def pytest_assertion_pass(item, lineno, orig, expl):
    """Keeps the numbers of each inequality, which show how narrowly it held. Of a chain, pytest gives the last link."""
    said = re.sub(r"np\.\w+\((.*?)\)", r"\1", expl.partition("\n")[0])
    if _INEQUALITY.fullmatch(said):
        _scores[item.nodeid][f"line {lineno}"].append(re.sub(r"(\.\d{3})\d+", r"\1", said))


def pytest_sessionfinish():
    card = {"arithmetic": checksums(), "outcomes": _outcomes, "scores": _scores}
    Path(os.environ["HER_AUDIT_CARD"]).write_text(json.dumps(card))


def checksums():
    """They differ between two passes only if the processor really rounded differently."""
    import numpy as np
    import torch

    x = np.random.default_rng(0).random((67, 67), np.float32)
    y = torch.from_numpy(x)
    results = {"torch's products": y @ y, "torch's functions": y.softmax(1)}
    results |= {"NumPy's products": x @ x, "NumPy's functions": np.tanh(x)}
    return {name: f"{zlib.crc32(np.asarray(result).tobytes()):08x}" for name, result in results.items()}


def print_table(title, seeds, rows):
    print(f"\n| {title} |" + "".join(f" seed {seed} |" for seed in seeds))
    print("|---" * (len(seeds) + 1) + "|")
    for name, cells in rows.items():
        print("|", " | ".join([name, *cells]), "|")


def main(files):
    seeds = [file.stem for file in files]
    cards = [json.loads(file.read_text()) for file in files]

    def side_by_side(columns):
        names = dict.fromkeys(name for column in columns for name in column)
        return {name: [column.get(name, "-") for column in columns] for name in names}

    scores = [
        {f"{test}, {line}": "; ".join(held) for test, lines in card["scores"].items() for line, held in lines.items()}
        for card in cards
    ]
    outcomes = side_by_side([card["outcomes"] for card in cards])
    others = {test: cells for test, cells in outcomes.items() if set(cells) != {"passed"}}
    print_table("Score against its mark", seeds, side_by_side(scores))
    print_table("Checksum of", seeds, side_by_side([card["arithmetic"] for card in cards]))
    if others:
        print_table("Failed or skipped", seeds, others)
    print(f"\n{len(outcomes) - len(others)} of {len(outcomes)} tests passed on every seed.")


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
