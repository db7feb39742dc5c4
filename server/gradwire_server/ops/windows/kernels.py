from gradwire_server.ops.windows import convolution, pooling

KERNELS = {
    family + suffix: kernel
    for family in ("Conv2D", "DepthwiseConv2dNative")
    for suffix, kernel in (
        ("", convolution.forward),
        ("BackpropInput", convolution.for_input),
        ("BackpropFilter", convolution.for_filter),
    )
} | pooling.KERNELS
