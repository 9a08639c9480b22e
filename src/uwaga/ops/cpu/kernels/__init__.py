"""Kernels, in Python, compiled by Numba. Only `uwaga.ops.cpu.compiler` imports them.

A kernel takes its `Share` of the work and then named arguments, as `layout` describes. It checks nothing.
Every sum runs in an order fixed by the weights' shape and the token's position, so that no result depends on
batch mates, chunking or threads.
"""
