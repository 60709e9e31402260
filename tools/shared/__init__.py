"""Modules that the scripts of several folders import."""
