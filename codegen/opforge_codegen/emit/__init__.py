"""Turning the model into files."""
