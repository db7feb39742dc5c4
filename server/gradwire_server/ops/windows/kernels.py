from gradwire_server.ops.windows import convolution, pooling
from gradwire_server.ops.windows.declarations import FOLDED

KERNELS = {
    prefix + family + suffix: kernel
    for prefix in ("", FOLDED)
    for family in ("Conv2D", "DepthwiseConv2dNative")
    for suffix, kernel in (
        ("", convolution.forward),
        ("BackpropInput", convolution.for_input),
        ("BackpropFilter", convolution.for_filter),
    )
} | pooling.KERNELS
