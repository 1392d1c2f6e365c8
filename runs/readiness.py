from waypost.runs.conf import require_django as require_django
