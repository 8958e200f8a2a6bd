"""What every way in is built on. `metaflow/__init__.py` says which of it is public."""
