"""Turns the race's stored times into ratios, shares and tables."""

from dataclasses import dataclass
from statistics import geometric_mean

from .cases import GROUPS
from .store import Record
from .tables import Table
from .timing import duration

# The usual winners go first, so that slow ways of the others are dropped early.
PEERS = {"torch": "PyTorch", "jax": "JAX", "numpy": "NumPy", "paddle": "Paddle"}
CACHE_OFF, V3, TENSORS = "opforge-nocache", "opforge-v3", "opforge-tensors"
FLOOR = "opforge-floor"
HEADINGS = {FLOOR: "At the floor", CACHE_OFF: "Cache off", V3: "AVX2 build", TENSORS: "On tensors"}
VIEW_MARGIN = 50e-9  # how far behind NumPy a view may be


def fastest_peer(case: Record) -> tuple[str, float] | None:
    times = [(p, case["times"].get(p, {}).get("seconds")) for p in PEERS]
    return min((pair for pair in times if pair[1]), key=lambda pair: pair[1], default=None)


@dataclass(frozen=True)
class Score:
    name: str
    call: str
    view: bool
    ours: dict[str, float]
    peer: str
    peer_seconds: float
    floor_seconds: float

    @property
    def group(self) -> str:
        return self.name.partition("/")[0]

    @property
    def seconds(self) -> float:
        return self.ours["opforge"]

    @property
    def behind(self) -> bool:
        return self.seconds > self.peer_seconds + (VIEW_MARGIN if self.view else 0)

    def ratio(self, entrant: str = "opforge") -> float:
        """A case that a variant did not run, being too small to differ, has the default's."""
        return self.peer_seconds / self.ours.get(entrant, self.seconds)

    def margin(self, entrant: str = "opforge") -> str:
        if entrant not in self.ours:
            return ""
        if self.view:
            return f"{(self.ours[entrant] - self.peer_seconds) * 1e9:+.0f} ns"
        return f"{self.ratio(entrant):.2f}x"


def scores(record: Record) -> list[Score]:
    """The cases that have both a time of ours and a peer's. A view's peer is NumPy."""
    found = []
    for name, case in record["cases"].items():
        times = {k: v["seconds"] for k, v in case["times"].items() if "seconds" in v}
        peer = fastest_peer(case)
        if case["view"] and "numpy" in times:
            peer = "numpy", times["numpy"]
        if peer and "opforge" in times:
            ours = {k: seconds for k, seconds in times.items() if k not in PEERS}
            floor = case["bytes"] / record["machine"]["copy_bandwidth"]
            found.append(Score(name, case["call"], case["view"], ours, *peer, floor))
    return found


def by_group(results: list[Score]) -> dict[str, list[Score]]:
    """Views are left out: they have no ratio."""
    groups = {group: [s for s in results if s.group == group and not s.view] for group in GROUPS}
    return {group: members for group, members in groups.items() if members}


def means(results: list[Score], entrant: str = "opforge") -> dict[str, float]:
    groups = by_group(results)
    return {group: geometric_mean(s.ratio(entrant) for s in groups[group]) for group in groups}


def variants(results: list[Score]) -> list[str]:
    return [entrant for entrant in HEADINGS if any(entrant in s.ours for s in results)]


def variant_means(results: list[Score], entrants: list[str]) -> dict[str, dict[str, float]]:
    """The probe's means are only for the groups that it ran."""
    probed = [score for score in results if FLOOR in score.ours]
    return {HEADINGS[e]: means(probed if e == FLOOR else results, e) for e in entrants}


def case_table(results: list[Score], extra: list[str]) -> Table:
    head = ["Case", "opforge", "Fastest peer", "Its time", "Ratio", "Share of copy"]
    return [head + [HEADINGS[entrant] for entrant in extra]] + [
        [
            s.name,
            duration(s.seconds),
            PEERS[s.peer],
            duration(s.peer_seconds),
            s.margin() + (" (slower)" if s.behind else ""),
            "" if s.view else f"{s.floor_seconds / s.seconds:.0%}",
            *(s.margin(entrant) for entrant in extra),
        ]
        for s in results
    ]


def group_table(results: list[Score], extra: dict[str, dict[str, float]]) -> Table:
    """`extra` holds further columns of group means, by heading."""
    table = [["Group", "Cases", "Geometric mean", "Target", "Met", *extra, "Worst case"]]
    groups = by_group(results)
    for group, mean in means(results).items():
        target, worst = GROUPS[group][1], min(groups[group], key=Score.ratio)
        table.append(
            [
                group,
                str(len(groups[group])),
                f"{mean:.2f}x",
                f"{target}x",
                "yes" if mean >= target else "no",
                *(f"{column[group]:.2f}x" if group in column else "" for column in extra.values()),
                f"{worst.margin()} {worst.name.partition('/')[2]}",
            ]
        )
    return table
