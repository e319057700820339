"""The device drivers: they turn a checked call into launches, on any backend."""
