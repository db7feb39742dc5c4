"""`make gpu-report`: all that a few minutes on a GPU can show. docs/gpu.md describes it.

The report's own process never touches the device, so that nothing there can stop it. Workers do.
"""
