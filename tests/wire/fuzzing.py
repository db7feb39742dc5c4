"""Requests for every RPC that start out valid, to reach the kernels, and are then spoiled."""

import math

import numpy as np

from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.references import split_example
from gradwire._shared.structure import map_leaves
from gradwire.v1.service_pb2 import Program, RunRequest, RunStreamRequest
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
NAMES = ["v", "w", "v/adagrad/sum"]
TEXTS = ["", "HALF_UP", "x" * 9000, "a\nb\x00é", "../v", *HANDLES, *NAMES]
STATE_RPCS = [name for name in messages.METHODS if "Variable" in name or "Function" in name]
STATE_RPCS += ["Call"]
TABLES = ["keyed", "keyed", NAMES[0]]


class Fuzzer:
    def __init__(self, random):
        self.random = random
        self.pick = random.choice

    def chance(self, probability):
        return self.random.random() < probability

    @np.errstate(all="ignore")
    def disturbed(self, array):
        """Most stay valid. The rest get extreme values, another shape or another dtype."""
        array, is_float = array.copy(), array.dtype.name in FLOATS
        if array.size and self.chance(0.3 if is_float else 0.15):
            for _ in range(self.pick([1, 1, 9])):
                value = np.array(self.pick(REALS if is_float else INTEGERS))
                if array.dtype == "int32" and self.chance(0.5):
                    array = array.astype("int64")
                array.flat[self.random.randrange(array.size)] = value.astype(array.dtype)
        if self.chance(0.05):
            rank = self.pick([array.ndim] * 3 + [0, 1, 2, 5])
            array = np.resize(array, [self.pick([0, 1, 1, 2, 3, 17]) for _ in range(rank)])
        return messages.tensor(array.astype(self.pick(NUMBERS)) if self.chance(0.02) else array)

    def op_request(self, name):
        op = OPS[name]
        draw = Draw(self.pick(op.dtypes), self.pick([1, 64, 200]), self.random.getrandbits(32))
        inputs, attrs = split_example(op, self.pick(list(op.examples(draw))))
        given = {
            x.name: value for x, value in zip(op.inputs, inputs, strict=True) if value is not None
        }
        codes = {k: messages.CODES[x.name] for k, x in attrs.items() if isinstance(x, np.dtype)}
        request = messages.request(name, **map_leaves(self.disturbed, given), **attrs | codes)
        for attr in op.attrs:
            if self.chance(0.15):
                self.set_extreme(request, request.DESCRIPTOR.fields_by_name[attr.name])
        return request

    def run_request(self, streamed):
        """A program, and the bytes of its streamed arguments."""
        request, payload = RunRequest(), b""
        for number in range(self.random.randrange(4)):
            op = self.pick(list(OPS))
            step = getattr(request.program.steps.add(), OPS[op].snake_name)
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
            self.put_in_a_loop(request)
        request.check_numerics, request.profile = self.chance(0.1), self.chance(0.1)
        if request.program.steps and self.chance(0.2):
            request.program.keep.append(self.reference(len(request.program.steps)))
            request.keep_as.append(self.pick(HANDLES))
        if request.program.steps and self.chance(0.1):
            value, mode = self.reference(len(request.program.steps)), self.random.randrange(3)
            request.program.assign.add(variable=self.pick(NAMES), value=value, mode=mode)
        return request, payload

    def put_in_a_loop(self, request):
        """Its arguments become the carry and the constants, or else rows of any length."""
        given = [Tensor(argument=at) for at in range(len(request.arguments))]
        count = self.random.randrange(len(given) + 1)
        body = Program(steps=request.program.steps, fetch=[*given[:count], *request.program.fetch])
        rest = "xs" if self.chance(0.1) else "constants"
        loop = {"init": given[:count], rest: given[count:], "body": body}
        loop |= {"reverse": self.chance(0.5), "in_slices": self.chance(0.1)}
        if rest == "constants":
            loop["length"] = messages.tensor(np.array(self.pick([0, 1, 2, 3, 3, 9])))
        last = Tensor(step_output={"output": len(body.fetch) - 1})
        request.program.CopyFrom(Program(steps=[{"scan": loop}], fetch=[last]))

    def weights(self):
        """Usually of the one dtype and shape that lets calls on a variable succeed."""
        return self.disturbed(np.ones((3, 2), np.float32))

    def identity(self):
        client, number = self.pick([b"a", b"b"]) * 16, self.random.randrange(1, 2000)
        sequence = {"client": client, "number": number, "is_retry": self.chance(0.3)}
        return self.pick([{}, {"sequence": sequence}, {"request_id": str(number)}])

    def stateful_request(self):
        """An update, its publication, or a call of that."""
        name, kind = self.pick(NAMES[:2]), self.pick(["run", "publish", "call"])
        if kind == "call":
            named = {"function": name, "argument_names": ["x"], "arguments": [self.weights()]}
            return RunRequest(**named, **self.identity())
        state = messages.shaped([3, 2], variable=NAMES[2], if_missing=self.pick(REALS))
        update = {"var": {"variable": name}, "sum": state, "grad": {"argument": 0}}
        update["lr"] = messages.tensor(np.float32(0.1))
        if self.chance(0.5):
            update["indices"] = self.disturbed(np.arange(3))
        assign = [
            {"variable": target, "value": {"step_output": {"output": i}}, "mode": self.pick([0, 2])}
            for i, target in enumerate([name, NAMES[2]])
        ]
        fetch = [self.pick([{"variable": name}, self.reference(1)])]
        program = {"steps": [{"adagrad_update": update}], "assign": assign, "fetch": fetch}
        if kind == "run":
            return RunRequest(program=program, arguments=[self.weights()], **self.identity())
        inputs = [{"name": "x", "dtype": 1, "rank": 2}]
        return RunRequest(program=program, publish={"name": name, "inputs": inputs, "outputs": "y"})

    def table_request(self):
        """Loads a keyed table, or reads and trains it."""
        name, keys = self.pick(TABLES), self.disturbed(np.arange(3))
        if self.chance(0.3):
            settings = {"shards": 1, "max_rows": self.pick([0, 0, 4]), "init_std": 1}
            parts = {"/keys": keys, "/updated": self.disturbed(np.arange(3))}
            assign = [{"variable": name + k, "value": x, "mode": 2} for k, x in parts.items()]
            assign += [{"variable": name, "value": self.weights(), "mode": 2, "table": settings}]
            return RunRequest(program={"assign": assign})
        table = messages.shaped([-1, 2], variable=name)
        state = messages.shaped([-1, 2], variable=f"{name}/adagrad/sum", if_missing=0.5)
        entries = {"indices": keys, "segment_ids": self.disturbed(np.arange(3))}

        def output(step, number=0):
            return {"step_output": {"step": step, "output": number}}

        gradient = {"grad": output(0), "dense_output_dim0": {"first_dim_of": table}, **entries}
        update = {"var": table, "sum": state, "lr": messages.tensor(np.float32(0.1))}
        update |= {"grad": output(1), "indices": self.pick([output(1, 1), keys])}
        steps = [{"sparse_segment_sum": {"data": table, **entries}}]
        steps += [{"sparse_segment_sum_grad_v2": gradient}, {"adagrad_update": update}]
        assign = [
            {"variable": x.variable, "value": output(2, i), "mode": 2}
            for i, x in enumerate([table, state])
        ]
        program = {"steps": steps, "assign": assign, "fetch": [self.reference(2)]}
        return RunRequest(program=program, check_numerics=self.chance(0.1))

    def state_request(self, rpc):
        name = self.pick(NAMES)
        if rpc == "Call":
            request_id = self.identity().get("request_id")
            return messages.request(
                rpc, function=name, inputs={"x": self.weights()}, request_id=request_id
            )
        if rpc == "CreateVariable":
            return messages.request(rpc, name=name, initial_value=self.weights())
        return messages.request(rpc, **{"prefix" if rpc == "SaveVariables" else "name": name})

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
            Tensor(variable=self.pick(NAMES)),
        ]
        return self.pick(others) if self.chance(0.2) else tensor

    def set_extreme(self, message, field):
        if field.message_type:
            target = getattr(message, field.name)
            if field.message_type.GetOptions().map_entry:
                # Reading an entry makes it.
                target[self.pick(TEXTS)]
            else:
                target.add() if hasattr(target, "add") else target.SetInParent()
            return
        choices = {
            field.CPPTYPE_FLOAT: REALS,
            field.CPPTYPE_DOUBLE: REALS,
            field.CPPTYPE_ENUM: [*messages.CODES.values(), 0, 7],
            field.CPPTYPE_BOOL: [True, False],
            field.CPPTYPE_STRING: TEXTS
            if field.type == field.TYPE_STRING
            else [b"", b"abc", bytes(16), bytes(64)],
        }
        value, target = (
            self.pick(choices.get(field.cpp_type, INTEGERS)),
            getattr(message, field.name),
        )
        try:
            if not hasattr(target, "append"):
                setattr(message, field.name, value)
            elif target and self.chance(0.7):
                target[self.random.randrange(len(target))] = value
            else:
                target.append(value)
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
        if self.chance(0.06):
            return "Run", self.spoiled(self.table_request(), 0.4)
        if self.chance(0.2):
            name = self.pick([*STATE_RPCS, *["CreateVariable", "Call", "Run", "RunStream"] * 3])
            if name == "RunStream":
                return name, [self.spoiled(RunStreamRequest(start=self.stateful_request()), 0.3)]
            request = self.stateful_request() if name == "Run" else self.state_request(name)
            return name, self.spoiled(request, 0.3)
        name = self.pick([*messages.METHODS.keys(), *["Run", "RunStream"] * 25])
        if name == "RunStream":
            return name, self.stream()
        if name == "Run":
            return name, self.spoiled(self.run_request(streamed=False)[0], 0.3)
        return name, self.spoiled(self.op_request(name) if name in OPS else messages.request(name))


def submessages(message):
    for field, value in message.ListFields():
        if field.message_type:
            parts = value if hasattr(value, "add") else [value]
            for part in value.values() if field.message_type.GetOptions().map_entry else parts:
                if hasattr(part, "ListFields"):
                    yield part
                    yield from submessages(part)
