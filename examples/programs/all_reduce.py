"""One all-reduce with PyTorch's Gloo, among the hosts node0 and node1."""

import socket

import torch
import torch.distributed as dist

rank = int(socket.gethostname().removeprefix("node"))
dist.init_process_group("gloo", init_method="tcp://node0:29500", rank=rank, world_size=2)
values = torch.full((1 << 18,), rank + 1.0)
dist.all_reduce(values)
dist.barrier()
print(f"rank {rank} has the sum {values[0].item()}, and draws {torch.rand(1).item():.3f}")
dist.destroy_process_group()
