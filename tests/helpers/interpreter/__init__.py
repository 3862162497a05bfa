"""Runs gfx942 and gfx950 machine code on the CPU (docs/testing.md).

`machine.Machine` runs a code object, and `gpu.Gpu` the ops of a ROCm wheel.
"""
