"""Run a function on several real ranks over loopback."""

import datetime
import faulthandler

import torch
import torch._dynamo  # imported later, it keeps the group's threads alive, and they can abort the process at exit
import torch.distributed as dist


def on_ranks(function, world_size, folder, backend="gloo"):
    """The results of ``function(rank, world_size)``, by rank."""
    torch.multiprocessing.spawn(_run, (function, world_size, folder, backend), world_size)
    return [torch.load(folder / f"{rank}.pt", weights_only=False) for rank in range(world_size)]


def _run(rank, function, world_size, folder, backend):
    faulthandler.dump_traceback_later(150, exit=True)  # a hang must fail the test
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group(backend, (folder / "store").as_uri(), timeout, world_size, rank)
    torch.save(function(rank, world_size), folder / f"{rank}.pt")
    dist.destroy_process_group()
