"""The CPU drivers, which cut work into pieces that typed loops can take."""
