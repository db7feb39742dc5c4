"""Under DistributedDataParallel, a table takes one step, on the mean of the workers' gradients."""

import functools
from typing import Any

import torch
from torch import distributed
from torch.nn.parallel.distributed import DistributedDataParallel, _find_tensors

from gradwire._adapters.pytorch import internals, modes, table_updates
from gradwire._adapters.pytorch.bags import Bags
from gradwire._adapters.pytorch.table_gradient import TableGradient
from gradwire._adapters.pytorch.table_updates import LABEL, Lookup, Term
from gradwire._adapters.pytorch.tensors import from_numpy
from gradwire._adapters.pytorch.upstreams import SavedUpstream
from gradwire._shared.errors import GradwireError


@functools.cache
def watch_wrappers(kind: type) -> None:
    """`kind` is the class of the tables' modules."""
    hook = functools.partial(_adopt, kind)
    torch.nn.modules.module.register_module_module_registration_hook(hook)


def _adopt(kind: type, wrapper: Any, name: str, model: Any) -> None:
    """The wrapper is being made, and has not yet chosen the parameters that it will average."""
    if not isinstance(wrapper, DistributedDataParallel) or name != "module":
        return
    modules: list[Any] = [x for x in model.modules() if isinstance(x, kind)]
    if not modules:
        return
    own = {id(x.stand_in) for x in modules}
    if not any(x.requires_grad and id(x) not in own for x in model.parameters()):
        raise GradwireError(
            f"{LABEL}: DistributedDataParallel needs a parameter to train besides the tables; give "
            "the model one, such as a bias"
        )
    ignored, shared = wrapper.parameters_to_ignore, []
    for path, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, kind):
            # It spells the name of the outermost module's parameter in two ways.
            names = {f"{path}.stand_in", f"{path}.stand_in".lstrip(".")}
            if ignored.isdisjoint(names) and module not in shared:
                shared.append(module)
            ignored.update(names)
    wrapper.register_forward_hook(functools.partial(_after_forward, shared))


@modes.uncompiled
def _after_forward(modules: list[Any], wrapper: Any, args: Any, output: Any) -> None:
    trained = [x for x in modules if x._is_trained()]
    if not (trained and wrapper.require_backward_grad_sync and wrapper.process_group.size() > 1):
        return
    if wrapper._join_config.enable:
        raise GradwireError(
            f"{LABEL}: it cannot train under join(); give every worker the same number of batches"
        )
    passes: set[int | None] = set()

    def at_the_end(_: Any) -> None:
        if internals.backward_pass() not in passes:
            passes.add(internals.backward_pass())
            average = functools.partial(_average, trained, wrapper.process_group)
            internals.after_backward(average)

    # On the outputs, since a worker that has made no lookup must take part too.
    for tensor in _find_tensors(output):
        if tensor.grad_fn is not None:
            tensor.register_hook(at_the_end)


@modes.uncompiled
def _average(modules: list[Any], group: Any) -> None:
    """Every worker gets all the terms, so that all clip alike and skip the same steps."""
    everyone: list[Any] = [None] * group.size()
    distributed.all_gather_object(everyone, [_take_own(x) for x in modules], group)
    for module, offers in zip(modules, zip(*everyone, strict=True), strict=True):
        if len({table for table, _ in offers}) > 1:
            raise GradwireError(
                f"{LABEL}: the workers have different tables in place of {module.weight.name!r}, "
                "expected one name on one server; keep a worker's own table outside "
                "DistributedDataParallel"
            )
        terms = [_shared_term(module, group, *arrays) for _, arrays in offers if arrays]
        if terms:
            stand_in = module.stand_in
            mean = TableGradient(stand_in, terms)
            stand_in.grad = mean if stand_in.grad is None else stand_in.grad + mean


def _take_own(module: Any) -> tuple[Any, Any]:
    """Takes from its gradient what the other workers have not seen."""
    terms = getattr(module.stand_in.grad, "terms", [])
    own = [x for x in terms if x.group is None and x.lookup.module() is module]
    terms[:] = [x for x in terms if x.group is not None or x.lookup.module() is not module]
    return (module.weight._epoch, module.weight.name), own and table_updates.joined(own)


def _shared_term(
    module: Any, group: Any, upstream: Any, ids: Any, segments: Any, weights: Any = None
) -> Term:
    lookup = Lookup.by(module, Bags(ids, segments, len(upstream), None))._replace(weights=weights)
    held = SavedUpstream(from_numpy(upstream, "cpu"))
    return Term(lookup, held, 1 / group.size(), group=group)


def apply_once(terms: list[Term]) -> None:
    """A group's first worker applies the terms that all have, and the others wait for it."""
    groups = list(dict.fromkeys(x.group for x in terms if x.group is not None))
    failure = None
    try:
        table_updates.apply(x for x in terms if x.group is None or x.group.rank() == 0)
    except Exception as error:
        kind = type(error) if isinstance(error, GradwireError) else GradwireError
        failure = kind(str(error))
        raise
    finally:
        outcomes = [_first_workers(failure, group) for group in groups]
    for outcome in outcomes:
        if outcome is not None:
            raise outcome


def _first_workers(value: Any, group: Any) -> Any:
    box = [value]
    distributed.broadcast_object_list(box, distributed.get_global_rank(group, 0), group)
    return box[0]
