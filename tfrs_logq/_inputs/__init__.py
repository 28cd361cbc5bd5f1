"""The door: raw arguments in, one checked `Batch` out. All that comes after trusts it."""
