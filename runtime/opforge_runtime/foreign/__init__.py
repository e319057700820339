"""Other libraries' arrays in the host's memory, which the kernels meet as NumPy views."""
