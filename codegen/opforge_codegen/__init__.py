"""The generator: ops.yaml -> checked model -> templates -> files."""
