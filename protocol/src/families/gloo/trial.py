"""One rank of a few all-reduces. Its arguments are its rank and the number of ranks."""

import os
import sys

import torch
import torch.distributed as dist

rank, ranks = map(int, sys.argv[1:])
os.environ.setdefault("MASTER_PORT", "29500")
store = "env://" if os.environ.get("MASTER_ADDR") else f"file://{os.getcwd()}/wireup-store"
dist.init_process_group("gloo", init_method=store, rank=rank, world_size=ranks)
for length in (2, 2, 1 << 18, 1 << 18):
    dist.all_reduce(torch.ones(length))
dist.barrier()
