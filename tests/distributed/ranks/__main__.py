import sys
from importlib import import_module

from ranks.world import ENGINES

engine, *names = sys.argv[1:]
world = ENGINES[engine]()
for name in names:
    module, _, only = name.partition(".")
    found = vars(import_module(f"ranks.{module}"))
    for label in [only] if only else [label for label in found if label.startswith("check_")]:
        found[label](world)
# One write, so that the ranks' lines do not mix.
sys.stdout.write(f"rank {world.rank} of {world.size} passed\n")
