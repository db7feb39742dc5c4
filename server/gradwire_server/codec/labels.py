"""Reads a program's labels, which tell errors and profiles where each step came from."""

import sys
from collections.abc import Sequence
from typing import Any

from gradwire._shared.declarations.spec import require
from gradwire._shared.wire import LONGEST_LABEL, label_ending
from gradwire_server.compiler.program import Label, Program


def add_labels(program: Program, messages: Sequence[Any]) -> None:
    """To a program that has just been read, and that nothing has seen yet."""
    count, endings = len(program.sent_ops), dict[int | None, str]()
    expected = f"one of the program's {count}, and one that has no other label"
    for position, message in enumerate(messages):
        name, text = f"labels[{position}]", message.text
        is_text = 0 < len(text) <= LONGEST_LABEL and text.isprintable()
        require(is_text, f"{name}.text", text, f"1 to {LONGEST_LABEL} printable characters")
        require(message.steps or message.gradient_steps, f"{name}.steps", [], "1 or more steps")
        for numbers, is_gradient in (message.steps, False), (message.gradient_steps, True):
            ending = label_ending(text, is_gradient=is_gradient)
            for number in numbers:
                is_free = number < count and number not in endings
                require(is_free, f"a step of {name}", number, expected)
                endings[number] = ending
    program.labels = [Label(x.text, list(x.steps), list(x.gradient_steps)) for x in messages]
    for step in program.steps if endings else ():
        step.where += endings.get(step.number, "")


def bytes_of_labels(program: Program) -> int:
    """Each step has its label's text again."""
    if not program.labels:
        return 0
    texts = [*(label.text for label in program.labels), *(step.where for step in program.steps)]
    return sum(map(sys.getsizeof, texts))
