"""Bytes in, code object out."""
