"""Packages that tests cannot install. This folder goes on a subprocess's path."""
