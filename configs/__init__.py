"""Named settings. Each module has a `get_config()`; `paper` defines every key."""
