import asyncio

import pytest

import gradwire
from gradwire import ops
from tests.reference import assert_same_bits, normal
from tests.workloads import endless


@pytest.mark.parametrize("address", ["address", "unix"])
def test_the_same_methods_awaited(server, address):
    inputs = [normal((size,)) for size in (3, 500_000) * 10]

    async def main():
        async with gradwire.AsyncClient(getattr(server, address)) as client:
            results = await asyncio.gather(*(client.run(ops.add_n([x, x])) for x in inputs))
            for result, x in zip(results, inputs, strict=True):
                assert_same_bits(result, 2 * x)
            resident = await client.put(inputs[1])
            doubled = await client.run(gradwire.keep(ops.add_n([resident, resident])))
            assert_same_bits(await doubled.numpy(), 2 * inputs[1])
            await resident.free()
            with pytest.raises(gradwire.NotFoundError):
                await resident.numpy()
            with pytest.raises(gradwire.InvalidArgumentError, match="expected rank 4"):
                await client.run(ops.lrn([1.0]))

    asyncio.run(main())
    assert server.info().memory_in_use == 0


def test_cancelling_a_task_stops_its_work_on_the_server(server):
    async def main():
        async with gradwire.AsyncClient(server.address) as client:
            call = asyncio.create_task(client.run(endless(), timeout=3600))
            await asyncio.to_thread(server.wait_until_computing)
            call.cancel()
            with pytest.raises(asyncio.CancelledError):
                await call
            server.wait_until_empty()
            assert await client.run(ops.add_n([1, 2])) == 3

    asyncio.run(main())
