"""Requests for every RPC that start out valid, to reach the kernels, and are then spoiled."""

import math

import numpy as np

from gradwire._signature import STEP_FIELDS
from gradwire.v1.service_pb2 import RunRequest, RunStreamRequest
from gradwire.v1.tensor_pb2 import Tensor
from tests import messages
from tests.reference import FLOATS, NUMBERS

INTEGERS = [
    0,
    1,
    -1,
    2,
    3,
    7,
    33,
    62,
    1000,
    2**31 - 1,
    -(2**31),
    2**32,
    2**40,
    2**62,
    2**63 - 1,
    -(2**63),
]
REALS = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    0.75,
    1e-40,
    1e30,
    -1e30,
    65504.0,
    math.inf,
    -math.inf,
    math.nan,
]
HANDLES = [f"handle-number-{n:04}" for n in range(3)]
TEXTS = ["", "HALF_UP", "x" * 9000, "a\nb\x00é", *HANDLES]


class Fuzzer:
    def __init__(self, random):
        self.random = random
        self.pick = random.choice

    def chance(self, probability):
        return self.random.random() < probability

    def size(self):
        return self.pick([0, 1, 1, 2, 3, 5, 8, 17, 70])

    @np.errstate(all="ignore")
    def values(self, shape, dtype):
        numbers = np.random.default_rng(self.random.getrandbits(32))
        odd = self.chance(0.3) and dtype in FLOATS
        return messages.tensor(
            np.asarray(numbers.choice(REALS, shape) if odd else numbers.normal(0, 2, shape)).astype(
                dtype
            )
        )

    def indices(self, shape, limit, ordered=False):
        values = [self.random.randrange(max(1, limit)) for _ in range(math.prod(shape))]
        if values and self.chance(0.2):
            values[self.random.randrange(len(values))] = self.pick([limit, *INTEGERS])
        array = np.array(sorted(values) if ordered else values, np.int64).reshape(shape)
        return messages.tensor(array.astype(self.pick(["int32", "int64"])))

    def count(self, usual, shape=()):
        return messages.tensor(
            np.full(shape, self.pick(INTEGERS) if self.chance(0.2) else usual, np.int64)
        )

    def op_request(self, op):
        dtype = self.pick(NUMBERS if op.startswith(("AddN", "SparseFill")) else FLOATS)
        rank = 4 if op.startswith("LRN") else self.random.randrange(4)
        shape = [self.pick([1, 1, 2, 3, 0]) for _ in range(rank - 1)] + [self.size()][:rank]
        entries, rows, segments = self.size(), self.size(), self.size()
        if op.startswith("Quantize"):
            axis = self.random.randrange(-1, rank)
            bounds = shape[axis : axis + 1] if axis >= 0 else []
            tensors = [self.values(s, dtype) for s in [shape] * (1 + ("Grad" in op)) + [bounds] * 2]
        elif op.startswith("SparseSegment"):
            forward = "Grad" not in op
            tensors = [self.values([rows if forward else segments, *shape[1:]], dtype)]
            tensors += [self.indices([entries], rows), self.indices([entries], segments, forward)]
            tensors.append(
                self.count(segments if forward else rows)
                if not forward or self.chance(0.5)
                else None
            )
        elif op == "SparseFillEmptyRows":
            tensors = [self.indices([entries, rank], rows), self.values([entries], dtype)]
            tensors += [self.count(rows, [rank]), self.values([], dtype)]
        elif op == "SparseFillEmptyRowsGrad":
            tensors = [self.indices([entries], rows), self.values([rows], dtype)]
        else:
            tensors = [self.values(shape, dtype) for _ in range(6)]
            tensors = [tensors[: self.random.randrange(7)]] if op == "AddN" else tensors
        fields = STEP_FIELDS[op].message_type.fields
        request = messages.request(
            op, **{f.name: x for f, x in zip(fields, tensors, strict=False) if f.message_type}
        )
        for field in fields:
            if field.name == "axis":
                request.axis = axis
            elif not field.message_type and self.chance(0.3):
                self.set_extreme(request, field)
        return request

    def run_request(self, streamed):
        """A program, and the bytes of its streamed arguments."""
        request, payload = RunRequest(), b""
        for number in range(self.random.randrange(4)):
            op = self.pick(list(STEP_FIELDS))
            step = getattr(request.program.steps.add(), STEP_FIELDS[op].name)
            step.CopyFrom(self.op_request(op))
            for tensor in [x for x in submessages(step) if isinstance(x, Tensor)]:
                if number and self.chance(0.1):
                    tensor.CopyFrom(self.reference(number))
                elif self.chance(0.7):
                    argument = request.arguments.add()
                    argument.CopyFrom(tensor)
                    tensor.CopyFrom(Tensor(argument=len(request.arguments) - 1))
                    if streamed:
                        payload += argument.tensor_content
                        argument.tensor_content, argument.streamed = b"", True
            request.program.fetch.append(self.reference(number + 1))
        if request.program.steps and self.chance(0.2):
            request.program.keep.append(self.reference(len(request.program.steps)))
            request.keep_as.append(self.pick(HANDLES))
        return request, payload

    def reference(self, steps):
        tensor = Tensor(
            step_output={
                "step": self.random.randrange(steps),
                "output": self.pick([0] * 9 + [1, 3]),
            }
        )
        others = [
            Tensor(ones_like=tensor),
            Tensor(first_dim_of=tensor),
            Tensor(resident=self.pick(HANDLES)),
        ]
        return self.pick(others) if self.chance(0.2) else tensor

    def set_extreme(self, message, field):
        if field.message_type:
            target = getattr(message, field.name)
            target.add() if hasattr(target, "add") else target.SetInParent()
            return
        choices = {
            field.CPPTYPE_FLOAT: REALS,
            field.CPPTYPE_DOUBLE: REALS,
            field.CPPTYPE_BOOL: [True, False],
            field.CPPTYPE_STRING: TEXTS
            if field.type == field.TYPE_STRING
            else [b"", b"abc", bytes(64)],
        }
        value, target = (
            self.pick(choices.get(field.cpp_type, INTEGERS)),
            getattr(message, field.name),
        )
        try:
            target.append(value) if hasattr(target, "append") else setattr(
                message, field.name, value
            )
        except ValueError:
            message.ClearField(field.name)

    def spoiled(self, message, probability=0.5):
        while self.chance(probability):
            part = self.pick([message, *submessages(message)])
            if isinstance(part, Tensor) and self.chance(0.3):
                # With no content, any shape is a valid tensor of zeros.
                part.tensor_content = b""
                for dim in part.tensor_shape.dim:
                    dim.size = self.pick([dim.size, 0, *INTEGERS[:2], *INTEGERS[9:]])
            elif part.DESCRIPTOR.fields:
                field = self.pick(list(part.DESCRIPTOR.fields))
                part.ClearField(field.name) if self.chance(0.2) else self.set_extreme(part, field)
        data = bytearray(message.SerializeToString())
        while data and self.chance(probability / 8):
            at = self.random.randrange(len(data))
            data[at : at + self.pick([0, 1, 1, 9999])] = self.random.randbytes(
                self.pick([0, 1, 1, 5])
            )
        return bytes(data)

    def stream(self):
        request, payload = self.run_request(streamed=True)
        cuts = sorted(self.random.randint(0, len(payload)) for _ in range(self.random.randrange(4)))
        chunks = [payload[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        parts = [self.spoiled(RunStreamRequest(start=request), 0.3)]
        parts += [self.spoiled(RunStreamRequest(chunk=chunk), 0.05) for chunk in chunks]
        if self.chance(0.2):
            at = self.random.randrange(len(parts))
            parts[at : at + 1] = self.pick([[], [parts[at]] * 2, [self.pick(parts)]])
        return parts

    def call(self):
        """An RPC's name, and its message or messages."""
        name = self.pick([*messages.METHODS.keys(), *["Run", "RunStream"] * 5])
        if name == "RunStream":
            return name, self.stream()
        if name == "Run":
            return name, self.spoiled(self.run_request(streamed=False)[0], 0.3)
        return name, self.spoiled(
            self.op_request(name) if name in STEP_FIELDS else messages.request(name)
        )


def submessages(message):
    for field, value in message.ListFields():
        if field.message_type:
            for part in value if hasattr(value, "add") else [value]:
                yield part
                yield from submessages(part)
