"""Timing on a noisy machine, and tables in Markdown."""

from peers import best_seconds


def race(calls, rounds=5, budget=0.2):
    """Return each call's best time. They take turns, so that noise falls on all alike."""
    times = [
        {name: best_seconds(call, budget) for name, call in calls.items()} for _ in range(rounds)
    ]
    return {name: min(found[name] for found in times) for name in calls}


def header(*titles):
    print()
    row(*titles)
    print("|---" * len(titles) + "|")


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
