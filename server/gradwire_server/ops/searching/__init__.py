"""TopKV2 and Where."""
