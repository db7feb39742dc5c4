"""GatherV2 and OneHot."""
