"""The command line."""

import re
from pathlib import Path
from typing import Annotated

import typer

from . import cliffs, conditions, race, report, scores, store, sweep
from .cases import SEED
from .tables import plain

Only = Annotated[str, typer.Option(metavar="REGEX", help="Run only what matches.")]
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def everything(context: typer.Context) -> None:
    """The CPU benchmark. With no command it runs them all, and races on two seeds."""
    if context.invoked_subcommand is None:
        run_race(SEED)
        run_race(SEED + 1, variants=False)
        run_conditions()
        run_sweep()
        write_report()


@app.command("race")
def run_race(
    seed: int = SEED,
    only: Only = "",
    variants: Annotated[bool, typer.Option(help="The floor, tensors, and other settings.")] = True,
) -> None:
    """Race the peers on the cases, named group/case, and store the times."""
    record, names = race.run(seed, only, variants)
    results = [score for score in scores.scores(record) if score.name in names]
    extra = scores.variants(results)
    if results:
        print(plain(scores.case_table(results, extra)), end="\n\n")
        print(plain(scores.group_table(results, scores.variant_means(results, extra))))
    print(f"\n{len(results)} of {len(names)} chosen cases have times for opforge and a peer.")
    print(f"Copy bandwidth: {record['machine']['copy_bandwidth'] / 1e9:.1f} GB/s.")


@app.command("sweep")
def run_sweep(
    only: Only = "",
    largest: Annotated[float, typer.Option("--max", min=10, max=1e8, help="Elements.")] = 1e8,
) -> None:
    """Time opforge over sizes for each op/layout/dtype, and list the cliffs."""
    found = cliffs.find(sweep.run(only, int(largest)))
    for table in (cliffs.reason_table(found), cliffs.unexplained_table(found)):
        print(f"\n{plain(table)}")


@app.command("conditions")
def run_conditions(only: Only = "") -> None:
    """Measure these parts: untuned, busy, idle, interleaved, memory, growth, fused, authoring,
    tensors, layers, transforms, distributed."""
    for part in filter(re.compile(only).search, conditions.PARTS):
        print(f"\n{part}\n{plain(conditions.run(part))}", flush=True)


@app.command("report")
def write_report(seed: int = SEED, root: Path = store.ROOT) -> None:
    """Write docs/performance.md, its plot and the README's headline from stored results."""
    try:
        report.write(seed, root)
    except report.IncompleteError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    app(prog_name="python -m benchmarks")
