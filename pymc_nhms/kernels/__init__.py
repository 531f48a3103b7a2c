"""Numba kernels: arrays in, arrays out, time on the last axis.

Notation: K regimes, S states and T steps. S equals K unless the chain remembers several regimes.
Then a state holds them as the digits of a number in base K, newest last, so that state ``i``
moves with regime ``j`` to ``(i * K + j) % S``.

``log_emission`` is (S, T). ``log_transition`` is (S, K), or (S, K, T) where column t leads into
step t. ``log_initial`` is (n, S), and ``starts`` holds the first steps of the n sequences.

A name that begins with ``d_`` is a gradient. Second derivatives are taken along directions, which
have the first axis: ``v_`` is the rate at which a value changes, and ``h_`` that of its gradient.
"""
