"""Lays out what agents, models and users wrote, for a page, a message, a download or a terminal."""
