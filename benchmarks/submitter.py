"""Submits a run for each line that it reads, since one process can have only one default database."""

import json
import sys

import django

import waypost

if __name__ == "__main__":
    django.setup()
    for line in sys.stdin:
        waypost.submit(*json.loads(line))
