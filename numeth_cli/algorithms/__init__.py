"""Numerical methods: arrays and callables in, frozen dataclasses and enums out."""
