"""The model of recommender.py, which tells the movies that a user rates from the others."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import movielens
import numpy as np
import torch

import gradwire
import gradwire.torch

WIDTH, TOP = 32, 10


class Ratings:
    """A tenth of the ratings are held out. Users and movies keep MovieLens's own ids."""

    def __init__(self, folder: Path) -> None:
        self.movies = movielens.read_movies(folder)
        self.catalog = np.array(sorted(self.movies))
        tags = [tags_of(self.movies[movie]) for movie in self.catalog]
        longest = max(map(len, tags))
        self._tags = np.array([own + [0] * (longest - len(own)) for own in tags])
        pairs = np.random.default_rng(0).permutation(movielens.read_pairs(folder))
        test, self.train = np.split(pairs, [len(pairs) // 10])
        self.seen, self.held_out = by_user(self.train), by_user(test)

    def tags(self, movies: np.ndarray) -> np.ndarray:
        """Each movie's, along a new last axis that is padded with zeros."""
        return self._tags[np.searchsorted(self.catalog, movies)]

    def best_unseen(self, user: int, scores: np.ndarray) -> np.ndarray:
        """`scores` has one for each movie of the catalog."""
        scores = np.where(np.isin(self.catalog, self.seen.get(user, [])), -np.inf, scores)
        return self.catalog[np.argsort(-scores)[:TOP]]

    def recall(self, recommend: Callable[[int], np.ndarray]) -> float:
        """The share of a user's held-out movies that are recommended, averaged over the users."""
        shares = [np.isin(own, recommend(user)).mean() for user, own in self.held_out.items()]
        return float(np.mean(shares))

    def recall_of_most_rated(self) -> float:
        places = np.searchsorted(self.catalog, self.train[:, 1])
        counts = np.bincount(places, minlength=self.catalog.size)
        return self.recall(lambda user: self.best_unseen(user, counts))


def tags_of(movie: movielens.Movie) -> list[int]:
    """A 64-bit hash of each of its genres, and of its decade."""
    words = movie.genres + re.findall(r"\((\d{3})\d\)\s*$", movie.title)
    digests = [hashlib.blake2b(word.encode(), digest_size=8).digest() for word in words]
    return [int.from_bytes(digest, "little", signed=True) for digest in digests]


def by_user(pairs: np.ndarray) -> dict[int, np.ndarray]:
    users, movies = pairs[np.argsort(pairs[:, 0])].T
    distinct, starts = np.unique(users, return_index=True)
    return dict(zip(distinct.tolist(), np.split(movies, starts[1:]), strict=True))


class Recommender(torch.nn.Module):
    """logit = user's row · movie's row + movie's bias + Σ bias of (user, movie's tag) + offset

    The offset is all that the workers hold, and it changes no ranking. So a client that only reads
    the tables, with None for `optimizer`, recommends just as they would.
    """

    def __init__(
        self, shards: list[gradwire.Client], prefix: str, ratings: Ratings, optimizer: Any
    ) -> None:
        super().__init__()
        self.ratings = ratings
        # None in place of a number of rows: any 64-bit key has a row, on the shard of its hash.
        self.tables = torch.nn.ModuleDict(
            (
                name,
                gradwire.torch.EmbeddingBag(
                    shards, f"{prefix}/{name}", None, width, mode="sum", optimizer=optimizer, seed=i
                ),
            )
            for i, (name, width) in enumerate(
                {"users": WIDTH, "movies": WIDTH, "biases": 1}.items()
            )
        )
        self.offset = torch.nn.Parameter(torch.zeros(()))

    def forward(self, users: np.ndarray, movies: np.ndarray) -> torch.Tensor:
        """`movies` has a row of candidates for each user, and the result a logit for each."""
        user_rows = self.tables["users"](torch.from_numpy(users).view(-1, 1))
        movie_rows = self.tables["movies"](torch.from_numpy(movies).view(-1, 1))
        matches = (movie_rows.view(*movies.shape, WIDTH) * user_rows[:, None]).sum(-1)
        biases = self.tables["biases"](*self._bias_bags(users, movies))
        return matches + biases.view(movies.shape) + self.offset

    def _bias_bags(self, users: np.ndarray, movies: np.ndarray) -> tuple[torch.Tensor, ...]:
        """A movie's bag has its id, and a key for each of its tags crossed with the user."""
        tags, ids = self.ratings.tags(movies), movies[..., None]
        keys = np.concatenate([ids, tags ^ users[:, None, None]], -1)
        is_used = np.concatenate([np.ones_like(ids, bool), tags != 0], -1)
        sizes = is_used.sum(-1).ravel()
        return torch.from_numpy(keys[is_used]), torch.from_numpy(np.cumsum(sizes) - sizes)

    @torch.no_grad()
    def recommend(self, user: int) -> np.ndarray:
        (logits,) = self(np.array([user]), self.ratings.catalog[None])
        return self.ratings.best_unseen(user, logits.numpy())
