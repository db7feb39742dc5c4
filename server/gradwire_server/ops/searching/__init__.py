"""TopKV2, Where, LowerBound and UpperBound."""
