"""One module for each kernel family: its checks and shape rule, then the call to a driver."""
