from functools import partial
from typing import Any

from gradwire_server.backends.base import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.optimizers.rules import Rule, Update, settings_of


def _update(rule: Rule, space: Workspace, *arguments: Any) -> list[DeviceArray]:
    *held, lr, grad, indices, attrs = arguments
    targets = [space.changeable(array, index) for index, array in enumerate(held)]
    var, *state = targets
    step = state.pop() if rule is Rule.ADAM else None
    rule = Rule.NESTEROV if getattr(attrs, "nesterov", False) else rule
    update = Update(rule, var, state, step, lr, grad, indices, settings_of(attrs))
    space.commit(part("optimizers", space.kind).prepare(space, update))
    return targets


KERNELS = {
    "SgdUpdate": partial(_update, Rule.SGD),
    "MomentumUpdate": partial(_update, Rule.MOMENTUM),
    "AdagradUpdate": partial(_update, Rule.ADAGRAD),
    "AdamUpdate": partial(_update, Rule.ADAM),
}
