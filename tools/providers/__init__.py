"""Services that many runs share: their rate limits, throttling, outages and accounts.

Lock order: a run, then a provider, then meters.
"""
