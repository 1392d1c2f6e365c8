"""A run made again from one of its steps, with today's code, and with no write made twice."""
