"""Which calls count as small."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gradwire import nn, ops, optim
from tests.workloads import endless


def test_a_few_rows_of_a_large_table_do_not_wait_for_a_long_call(start):
    server = start("--workers=1")
    with server.client() as client, server.client() as other, ThreadPoolExecutor(1) as thread:
        table = client.variable("table", ops.fill([1 << 19, 16], np.float32(1)))

        def use_a_few_rows():
            bag = nn.embedding_bag(table, [1, 2], [0, 0], weights=[1, 3])
            reads = ops.gather_v2(table, [1, 2], 0), table[5], bag
            return client.run([reads, optim.SGD(0).minimize(bag)], timeout=20)[0]

        use_a_few_rows()
        blocker = thread.submit(other.run, endless(), 3600)
        server.wait_until_computing()
        try:
            assert all((rows == 1).all() for rows in use_a_few_rows())
            assert not blocker.done()
        finally:
            other.close()
