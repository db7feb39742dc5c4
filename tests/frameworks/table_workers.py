"""Two workers compare a table on the server with PyTorch's, under DistributedDataParallel."""

import contextlib
import datetime
import sys

import pytest
import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import gradwire
from gradwire import optim
from gradwire.torch import EmbeddingBag
from tests.frameworks.tables import RATE, ROWS, WIDTH, assert_alike, batches, loss_of, twins


class Sometimes(torch.nn.Sequential):
    def forward(self, ids):
        rows = torch.ones(1, WIDTH, dtype=torch.float64) if ids is None else self[0](ids)
        return self[1](rows)


def train(model, kind, rank, **options):
    """With accumulation, clipping, an overflow on one worker, and a worker with no lookup."""
    parallel = DistributedDataParallel(Sometimes(*model), find_unused_parameters=True, **options)
    optimizer, scaler = kind(model.parameters(), RATE), torch.amp.GradScaler("cpu")
    found = []
    for i, ids in enumerate(batches(12, seed=rank)):
        with parallel.no_sync() if i % 3 == 0 else contextlib.nullcontext():
            loss = loss_of(parallel, None if rank == 0 and i >= 9 else ids)
            scaler.scale(loss * (torch.inf if (rank, i) == (1, 4) else 1)).backward()
        if i % 3 == 2:
            scaler.unscale_(optimizer)
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            found.append([norm.nan_to_num(-1, -1), scaler.get_scale()])
    return found


def check_refusals(client, rank):
    own = DistributedDataParallel(twins(client, name=f"own/{rank}")[0])
    with pytest.raises(gradwire.GradwireError, match="the workers have different tables"):
        loss_of(own, batches(1)[0]).backward()

    remote, local = twins(client, name="spoiled")
    with pytest.raises(gradwire.GradwireError, match="a parameter to train besides the tables"):
        DistributedDataParallel(remote[0])
    parallel, optimizer = DistributedDataParallel(remote), torch.optim.SGD(remote.parameters())
    (loss_of(parallel, batches(1)[0]) * (torch.nan if rank else 1)).backward()
    with pytest.raises(gradwire.InvalidArgumentError, match="NaN"):
        optimizer.step()
    assert_alike(remote, local)
    with pytest.raises(gradwire.GradwireError, match="under join"), parallel.join():
        parallel(batches(1)[0])


def check_shards(clients, rank):
    torch.set_default_dtype(torch.float64)
    remote, local = twins(clients[0], name="replaced")
    remote[0] = EmbeddingBag(clients, "keyed", None, WIDTH, optimizer=optim.Adagrad(RATE))
    each = torch.arange(ROWS)[:, None]
    local[0].weight.data = remote[0](each).detach()
    assert_close(*[train(x, torch.optim.Adagrad, rank) for x in (remote, local)])
    assert_close(remote(each), local(each))


def work(rank, address, other_address, folder):
    limit = datetime.timedelta(seconds=300)
    distributed.init_process_group("gloo", f"file://{folder}/store", limit, 2, rank)
    with gradwire.Client(address) as client, gradwire.Client(other_address) as other:
        for name, is_view in ("SGD", False), ("Adagrad", True):
            models, kind = twins(client, getattr(optim, name)(RATE), name), vars(torch.optim)[name]
            assert_close(*[train(x, kind, rank, gradient_as_bucket_view=is_view) for x in models])
            assert_alike(*models)
        check_shards([client, other], rank)
        check_refusals(client, rank)
    distributed.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(work, tuple(sys.argv[1:]), 2)
