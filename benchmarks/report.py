"""Writes the performance page, its plot and the README's headline from the stored results."""

import re
from collections import Counter
from pathlib import Path

import jinja2

from . import cliffs, conditions, plot, race, scores, store, tables, turns

HEADLINE = re.compile(r"(?<=<!-- headline -->).*(?=<!-- /headline -->)", re.DOTALL)
GPU = re.compile(r"(?<=<!-- gpu -->).*(?=<!-- /gpu -->)", re.DOTALL)


class IncompleteError(Exception):
    pass


def write(seed: int, root: Path) -> None:
    """The seed after `seed`, if it is stored in full, confirms the groups' means."""
    record = store.load(f"race-{seed}")
    if not race.finished(record):
        raise IncompleteError(f"seed {seed} lacks some times: run `python -m benchmarks race`")
    results, swept = scores.scores(record), store.load("sweep")
    variants = scores.variants(results)
    columns = scores.variant_means(results, variants)
    second = store.load(f"race-{seed + 1}")
    again = scores.scores(second) if race.finished(second) else []
    if again:
        columns["Second seed"] = scores.means(again)
    page = root / "docs" / "performance.md"
    gpu = GPU.search(page.read_text() if page.exists() else "")
    found = cliffs.find(swept) if swept else []

    head, *rows = scores.case_table(results, variants)
    calls = (f"`{score.call}`" for score in results)
    cases = record["cases"].values()
    left_out = Counter(
        peer for case in cases for peer in scores.PEERS if "seconds" not in case["times"][peer]
    )
    facts = record | {
        "peers": scores.PEERS,
        "left_out": left_out,
        "large": race.LARGE,
        "rounds": turns.ROUNDS,
        "results": results,
        "behind": [score for score in results if score.behind],
        "behind_again": [score for score in again if score.behind],
        "gpu": gpu[0] if gpu else "\nIt has not been run in full yet.\n",
        "means": scores.means(results),
        "columns": columns,
        "group_table": scores.group_table(results, columns),
        "case_table": [[*head, "Call"], *([*row, c] for row, c in zip(rows, calls, strict=True))],
        "conditions": store.load("conditions"),
        "threaded": conditions.THREADED,
        "growth_size": conditions.GROWTH_SIZE,
        "sweep_rows": swept.get("rows", {}),
        "cliffs": found,
        "reasons": cliffs.reason_table(found),
        "unexplained": cliffs.unexplained_table(found),
    }
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["table"] = tables.markdown

    docs, readme = root / "docs", root / "README.md"
    docs.mkdir(parents=True, exist_ok=True)
    page.write_text(templates.get_template("performance.md.j2").render(facts))
    plot.draw(results, docs / "performance.svg")
    headline = "\n" + templates.get_template("headline.md.j2").render(facts)
    text, marked = HEADLINE.subn(lambda _: headline, readme.read_text() if readme.exists() else "")
    if not marked:
        raise IncompleteError(f"wrote {docs}, but {readme} lacks the `<!-- headline -->` markers")
    readme.write_text(text)
