"""Keeps slow results that tests start from, from one run to the next."""

import hashlib
import pickle

from gradwire._shared.atomic_files import replacing
from harness.servers import ROOT


def remembered(kind, key, compute):
    """`key` is bytes that stand for everything that the result depends on."""
    path = ROOT / "build" / "test-cache" / kind / hashlib.sha256(key).hexdigest()
    if path.exists():
        return pickle.loads(path.read_bytes())
    result = compute()
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as (file,):
        pickle.dump(result, file)
    return result
