from gradwire._shared.declarations.formulas import translate
from gradwire._shared.tensors import EVERY_DTYPE, DType
from gradwire_server.cuda.launch import C_NAMES, Kernels
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import cuda_indices
from gradwire_server.ops.elementwise.formulas import EVERY_FORMULA, Formula
from gradwire_server.ops.strides import broadcast_strides, collapsed

# RUN in kernels.cu.
_RUN = 4
_KERNEL = """
extern "C" __global__ void {name}_each({gives}* __restrict__ output, {inputs}{numbers}i64 size, int rank, Axes sizes) {{
  const Place place = {{thread_number() * RUN, size, rank, sizes}};
  if (place.first >= size) return;
  {reads}
  Run<{gives}> results;
  for (int lane = 0; lane < RUN; ++lane) results.at[lane] = stored<{gives}>({value});
  place.write(output, results);
}}
"""  # noqa: E501


def _source(formula: Formula) -> str:
    types = {x: C_NAMES[formula.fixed[x]] if x in formula.fixed else "T" for x in formula.inputs}
    names = {x: f"widen(run_{x}.at[lane])" for x in types} | {
        x: f"the_{x}" for x in formula.numbers
    }
    value = translate(
        formula.text,
        names | {"position": "(C)(place.first + lane)"},
        lambda number: f"(C){number!r}",
        lambda function, *operands: f"f::{function}({', '.join(operands)})",
    )
    return _KERNEL.format(
        name=formula.name,
        gives="T" if formula.gives is None else C_NAMES[formula.gives],
        inputs="".join(f"const {t}* __restrict__ in_{x}, Axes by_{x}, " for x, t in types.items()),
        numbers="".join(f"C the_{x}, " for x in formula.numbers),
        reads=" ".join(f"const auto run_{x} = place.read(in_{x}, by_{x});" for x in types),
        value=value,
    )


def _sources(dtype: DType) -> str:
    return "".join(_source(formula) for formula in EVERY_FORMULA if dtype in formula.dtypes)


_KERNELS = Kernels(__file__, EVERY_DTYPE, generated=_sources)


def evaluate(
    space: Workspace,
    formula: Formula,
    inputs: list[DeviceArray],
    output: DeviceArray,
    numbers: list[float],
) -> None:
    axes = collapsed(output.shape, [broadcast_strides(x.shape, output.shape) for x in inputs])
    sizes, *strides = zip(*axes, strict=True)
    sources = [entry for pair in zip(inputs, strides, strict=True) for entry in pair]
    arguments = output, *sources, *numbers, output.size, len(axes), sizes
    _KERNELS.launch(f"{formula.name}_each", inputs[-1].dtype, -(-output.size // _RUN), *arguments)


refuse = cuda_indices.refuse
