"""Compares the kernels with the reference on seeded random calls.

Compiling the reference is most of the cost. Images and channels are independent, so one result of
the reference also checks calls on fewer of them, in other layouts, which take other kernels.
"""
