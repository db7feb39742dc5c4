"""Two workers train a recommender on two shards, while a third client serves it.

The tables take MovieLens's ids as they are, with no vocabulary, and 64-bit keys for crossed
features. The ratings are by GroupLens Research; movielens.py has their source and terms.

    apt-get install --no-install-recommends r-cran-dslabs
    pip install . torch rdata
    python examples/recommender.py

That starts everything. With servers of your own, start the workers and the client yourself:

    python examples/movielens.py movielens
    torchrun --standalone --nproc-per-node 2 examples/recommender.py train --data movielens \
        127.0.0.1:50060 127.0.0.1:50061
    python examples/recommender.py serve --data movielens 127.0.0.1:50060 127.0.0.1:50061
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import movielens
import numpy as np
import torch
import torch.distributed as distributed
from recommender_model import TOP, Ratings, Recommender
from text_classifier import serving
from torch.nn.parallel import DistributedDataParallel
from tqdm import trange

import gradwire

SHARDS, WORKERS = 2, 2
BATCH, NEGATIVES, RATE = 1024, 4, 0.1
# Seconds between requests, which leave the workers most of a small machine.
PAUSE = 0.1


def train(shards: list[gradwire.Client], prefix: str, ratings: Ratings, steps: int) -> None:
    rank, workers = distributed.get_rank(), distributed.get_world_size()
    model = Recommender(shards, prefix, ratings, gradwire.optim.Adagrad(RATE))
    parallel = DistributedDataParallel(model)
    # It steps the offset, and tells the tables when to take their own steps.
    adagrad = torch.optim.Adagrad(model.parameters(), RATE)
    random, start = np.random.default_rng(0), time.perf_counter()
    for _ in trange(steps, disable=None if rank == 0 else True):
        # A row is a user, a movie that the user rated, and some movies drawn at random.
        others = random.choice(ratings.catalog, (BATCH, NEGATIVES))
        batch = np.hstack([random.choice(ratings.train, BATCH), others])[rank::workers]
        logits = parallel(batch[:, 0].copy(), batch[:, 1:].copy())
        is_rated = torch.zeros_like(logits)
        is_rated[:, 0] = 1
        adagrad.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, is_rated).backward()
        adagrad.step()
    if rank == 0:
        print(
            f"workers: {workers}; {steps} steps in {time.perf_counter() - start:.0f} s", flush=True
        )
        report(shards, model)


def report(shards: list[gradwire.Client], model: Recommender) -> None:
    own, plain = model.ratings.recall(model.recommend), model.ratings.recall_of_most_rated()
    print(f"held-out recall at {TOP}: {own:.2%}; of the most rated movies: {plain:.2%}")
    for bag in model.tables.values():
        name = bag.weight.name
        counts = [shard.variables(name)[name].count() for shard in shards]
        print(f"rows of {name} on each shard: {', '.join(map(str, counts))}")


def serve(model: Recommender, goes_on: Callable[[], bool]) -> None:
    """Ranks the whole catalog for one user after another, from the rows as they are just then."""
    users, random, times = list(model.ratings.seen), np.random.default_rng(0), []

    def show(when: str) -> None:
        titles = [model.ratings.movies[x].title for x in model.recommend(users[0])[:3]]
        print(f"for user {users[0]} {when}: {'; '.join(titles)}", flush=True)

    show("at first")
    while not times or goes_on():
        user, start = int(random.choice(users)), time.perf_counter()
        model.recommend(user)
        times.append(1000 * (time.perf_counter() - start))
        time.sleep(PAUSE)
    show("at last")
    median, tail = np.percentile(times, [50, 99])
    print(
        f"served {len(times)} requests, each of {model.ratings.catalog.size} movies: "
        f"median {median:.0f} ms, 99th percentile {tail:.0f} ms"
    )


def serve_until_trained(model: Recommender, workers: subprocess.Popen[str]) -> None:
    """The first worker prints its first line when training ends."""
    assert workers.stdout is not None
    output, lines = workers.stdout, []
    reader = threading.Thread(target=lambda: lines.append(output.readline()), daemon=True)
    reader.start()
    while reader.is_alive() and not model.tables["users"].weight.count():
        time.sleep(PAUSE)
    if reader.is_alive():
        serve(model, reader.is_alive)
    reader.join()
    print(*lines, output.read(), sep="", end="")
    if workers.wait():
        sys.exit("The workers failed.")


def run_everything(data: Path | None, prefix: str, steps: int) -> None:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if data is None:
            movielens.unpack(data := folder / "movielens")
        ratings = Ratings(data)
        addresses = [stack.enter_context(serving(f"{folder}/shard-{i}")) for i in range(SHARDS)]
        shards = [stack.enter_context(gradwire.Client(x)) for x in addresses]
        model = Recommender(shards, prefix, ratings, None)
        command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
        command += ["--local-addr=127.0.0.1", f"--nproc-per-node={WORKERS}", __file__, "train"]
        command += [f"--data={data}", f"--prefix={prefix}", f"--steps={steps}", *addresses]
        workers = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(workers.terminate)
        serve_until_trained(model, workers)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("role", nargs="?", choices=["train", "serve"], help="play only this part")
    parser.add_argument("shards", nargs="*", metavar="ADDRESS", help="always in the same order")
    parser.add_argument("--data", type=Path, help="a folder with ratings.csv and movies.csv")
    parser.add_argument("--ca", help="the authority of the servers' certificates, for TLS")
    parser.add_argument("--prefix", default="movielens", help="of the tables' names")
    parser.add_argument("--steps", type=int, default=600, help="to train for")
    parser.add_argument("--seconds", type=float, default=10, help="for `serve` to go on")
    options = parser.parse_intermixed_args()
    if options.role and not (options.shards and options.data):
        parser.error(f"{options.role} needs --data and the shards' addresses")
    if options.role == "train" and "RANK" not in os.environ:
        parser.error("start the workers with torchrun")
    for name in ("ratings.csv", "movies.csv"):
        if options.data and not (options.data / name).is_file():
            parser.error(f"{options.data} has no {name}; movielens.py writes it")
    return options


def main() -> None:
    options = parse_options()
    # The dense part is tiny, and more threads would only take cores from the servers.
    torch.set_num_threads(1)
    access = {"token": os.environ.get("GRADWIRE_TOKEN"), "root_certificates": options.ca}
    shards = [gradwire.Client(x, **access) for x in options.shards]
    if options.role == "train":
        distributed.init_process_group("gloo")
        try:
            train(shards, options.prefix, Ratings(options.data), options.steps)
        finally:
            distributed.destroy_process_group()
    elif options.role == "serve":
        model = Recommender(shards, options.prefix, Ratings(options.data), None)
        end = time.monotonic() + options.seconds
        serve(model, lambda: time.monotonic() < end)
        report(shards, model)
    else:
        run_everything(options.data, options.prefix, options.steps)
        print(movielens.CREDIT)


if __name__ == "__main__":
    main()
