"""Generated packages inside PyTorch. Only `hook` is imported before the user imports torch."""
