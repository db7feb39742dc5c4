import os

# For shard_map. JAX reads it once, before its first array.
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
