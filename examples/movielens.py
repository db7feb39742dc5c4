"""Writes the MovieLens ratings in Debian's r-cran-dslabs as GroupLens's two CSV files.

They are ml-latest-small of October 2016: 100,004 ratings by 671 users of movielens.org, which
GroupLens Research at the University of Minnesota collected. See F. Maxwell Harper and Joseph A.
Konstan, "The MovieLens Datasets: History and Context", 2015, https://doi.org/10.1145/2827872.
They are for research, and commercial use needs GroupLens's permission. dslabs is by Rafael A.
Irizarry and Amy Gill.

    apt-get install --no-install-recommends r-cran-dslabs
    pip install rdata
    python examples/movielens.py movielens
"""

import argparse
import csv
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

DSLABS = Path("/usr/lib/R/site-library/dslabs/data")
CREDIT = "Ratings: MovieLens, by GroupLens Research at the University of Minnesota."


@dataclass(frozen=True)
class Movie:
    title: str
    genres: list[str]


def read_movies(folder: Path) -> dict[int, Movie]:
    with (folder / "movies.csv").open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file)
        return {int(x["movieId"]): Movie(x["title"], x["genres"].split("|")) for x in rows}


def read_pairs(folder: Path) -> np.ndarray:
    """The user's id and the movie's, for each rating."""
    return np.loadtxt(folder / "ratings.csv", np.int64, delimiter=",", skiprows=1, usecols=(0, 1))


def unpack(folder: Path) -> None:
    if not DSLABS.exists():
        sys.exit(f"{DSLABS} is missing: install Debian's r-cran-dslabs.")
    import rdata

    # R joins a package's data sets in one file. Each is four bytes of length, then a zlib stream.
    start, size = rdata.read_rds(DSLABS / "Rdata.rdx")["variables"]["movielens"]
    packed = (DSLABS / "Rdata.rdb").read_bytes()[start + 4 : start + size]
    parsed = rdata.parser.parse_data(zlib.decompress(packed), extension=".rds")
    ratings = rdata.conversion.convert(parsed)
    movies = ratings.drop_duplicates("movieId").sort_values("movieId")
    # dslabs took the year out of each title, and lost the few titles that had none.
    titles = (movies.title + " (" + movies.year.astype("string") + ")").fillna("Untitled")
    movies = movies.assign(title=titles)
    folder.mkdir(parents=True, exist_ok=True)
    movies[["movieId", "title", "genres"]].to_csv(folder / "movies.csv", index=False)
    columns = ["userId", "movieId", "rating", "timestamp"]
    ratings[columns].to_csv(folder / "ratings.csv", index=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    unpack(parser.parse_args().folder)
    print(CREDIT)
