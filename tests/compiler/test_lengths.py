"""Sizes are part of no kernel, and of no compiled program."""

import numpy as np

from harness import transformer


def test_twenty_lengths_compile_nothing_after_the_first(compiled, compiling_server):
    step, random = transformer.step(compiled), np.random.default_rng(0)
    # The first step makes the optimizer's state, and the third is replayed.
    for _ in range(3):
        step(*transformer.batch(random, 12, texts=2))
    listed = compiling_server.log.count("as sent")
    with compiled.profile() as profile:
        for tokens in [*range(2, 12), *range(13, 23)]:
            # A length's second step is replayed.
            for _ in range(1 + (tokens % 5 == 0)):
                assert np.isfinite(step(*transformer.batch(random, tokens, texts=2)))
    assert "24 calls" in str(profile)
    assert "(compiling)" not in str(profile)
    assert compiling_server.log.count("as sent") == listed > 0
