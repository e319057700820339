"""Compiles generated/, with the build code that `opforge generate` puts there."""

import sys
from pathlib import Path

from setuptools import setup

if not Path("generated/_setup").is_dir():
    sys.exit("error: generated/ is missing; run 'opforge generate'")
sys.path.insert(0, "generated")

from _setup.distribution import arguments

setup(**arguments())
