"""What the workers run. Every runtime has these programs, which mark the points in quotes:

- steps: "start", then `count` steps that each return `size` random characters, then "end". The first marks "first".
- decision: waits for a person, then makes one step, which marks "next".
"""

# Runs at once in one worker, which is Waypost's default.
CONCURRENCY = 16
