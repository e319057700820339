"""Helpers shared by the tests: sample data, layouts, call builders and comparison."""
