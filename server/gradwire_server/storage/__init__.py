"""Variables on disk: safetensors files, and the folder of checkpoints."""
