"""Rows into a batch, and a batch's outputs back into rows: the rules that every caller shares.

A *column* holds one input or output for several rows, with the rows along its first axis.
"""
