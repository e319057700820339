"""The `elementwise` language: Python syntax -> typed IR -> source text."""
