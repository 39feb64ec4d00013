"""Snapshots on Walrus: segments that are written once, and a manifest that lists them."""
