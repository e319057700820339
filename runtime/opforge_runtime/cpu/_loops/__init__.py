"""Loops that depend on no op or dtype, built once for each instruction set."""
