"""What the workers run. Every runtime has these programs, which mark the points in quotes:

- steps: "start", then `count` steps that each return `size` random characters, then "end". The first marks "first".
- decision: waits for a person, then makes one step, which marks "next".

Waypost and DBOS also have these, each with `count` of its kind between "start" and "end":

- asks: model calls.
- turns: turns of a tool loop, in all but the last of which the model calls a tool that writes.
- children: child runs of one step, which are all started and then all awaited.
"""

# Runs at once in one worker, which is Waypost's default.
CONCURRENCY = 16
# The variable that holds the address of `benchmarks.model`.
MODEL_URL = "BENCHMARK_MODEL_URL"
MODEL, QUESTION = "gpt-4o-mini", "Are you there?"
