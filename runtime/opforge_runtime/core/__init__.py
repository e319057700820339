"""What all families share: arguments, sizes, results, memory and threads."""
