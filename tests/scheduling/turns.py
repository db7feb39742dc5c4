"""Waits that count turns of the event loop, and so never depend on the clock."""

import asyncio


async def take_turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def settle(tasks):
    """Fails if a task has failed, or is still waiting after very many turns."""
    for _ in range(100_000):
        if all(task.done() for task in tasks):
            return [task.result() for task in tasks if not task.cancelled()]
        await asyncio.sleep(0)
    raise AssertionError("a task waits for ever")
