"""Fetching records that the native core cannot read from a local file."""
