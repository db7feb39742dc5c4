"""The parts of a run that tunes a model from files of data, which its commands put together."""
