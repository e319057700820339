"""What the launched ranks run: `python -m ranks ENGINE NAME...`.

A name is `module.function`, or a module, which stands for all its `check_` functions.
"""
