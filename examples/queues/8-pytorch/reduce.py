"""Each rank learns the others' names, over gloo, so it needs no GPU."""

import os

import torch.distributed as dist

dist.init_process_group("gloo")
names = [""] * dist.get_world_size()
dist.all_gather_object(names, os.environ["HOSTNAME"])
print(f"rank {dist.get_rank()} of {len(names)} is with {', '.join(names)}")
dist.destroy_process_group()
