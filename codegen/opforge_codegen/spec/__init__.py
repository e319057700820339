"""Reading a spec and checking it into the model."""
