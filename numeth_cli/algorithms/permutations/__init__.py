"""Permutations and permutation groups.

A permutation is the array of its zero-based images; only its text forms are one-based.
Products act right to left: (st)(j) = s(t(j)), which is `s[t]`.
"""
