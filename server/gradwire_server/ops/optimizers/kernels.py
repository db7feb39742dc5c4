from functools import partial
from typing import Any

from gradwire._shared.errors import InvalidArgumentError
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.optimizers.declarations import SUMMING
from gradwire_server.ops.optimizers.rules import Rule, Update, settings_of

_STATE_COUNTS = {Rule.SGD: 0, Rule.MOMENTUM: 1, Rule.ADAGRAD: 1, Rule.ADAM: 3}


def _update(rule: Rule, space: Workspace, *arguments: Any, terms: Any = None) -> list[DeviceArray]:
    *held, lr, grad, indices, enabled, attrs = arguments
    targets = [space.changeable(array, index) for index, array in enumerate(held)]
    if enabled == (0,):
        return targets
    var, *state = targets
    master = state.pop() if len(state) > _STATE_COUNTS[rule] else None
    if var is held[0] and var.itemsize == 2 and master is None:
        raise InvalidArgumentError(
            f"var is a {var.dtype.name} variable with no float32 copy, so its steps would round "
            "away; give its dtype and shape beside its name"
        )
    step = state.pop() if rule is Rule.ADAM else None
    rule = Rule.NESTEROV if getattr(attrs, "nesterov", False) else rule
    settings = settings_of(attrs)
    given = lr, grad, indices, settings, var is held[0], terms
    table = space.table(attrs.table) if hasattr(attrs, "table") else None
    update = Update(rule, var, master, state, step, *given, table)
    space.commit(part("optimizers", space.kind).prepare(space, update))
    return targets


def _summing_update(rule: Rule, space: Workspace, *arguments: Any) -> list[DeviceArray]:
    *inputs, sources, weights, attrs = arguments
    return _update(rule, space, *inputs, attrs, terms=(sources, weights))


KERNELS = {
    f"{prefix}{rule.name.title()}Update": partial(kernel, rule)
    for prefix, kernel in (("", _update), (SUMMING, _summing_update))
    for rule in _STATE_COUNTS
}
