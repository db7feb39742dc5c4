"""Runs a Scan step. Its body is planned once, and then runs in the quickest way that it allows."""
