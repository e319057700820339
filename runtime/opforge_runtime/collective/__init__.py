"""Calls that span processes, on MPI or `torch.distributed`."""
