"""Walrus blob storage, through public publishers and aggregators. Import the submodules."""
