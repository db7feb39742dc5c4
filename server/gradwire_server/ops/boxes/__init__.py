"""NonMaxSuppressionV3."""
