"""Tests that use a running server as its clients do."""
