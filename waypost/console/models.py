from django.db import models


class Receipt(models.Model):
    """What came of one sending of a form, kept for a while to answer its repeats."""

    key = models.TextField(primary_key=True)
    at = models.DateTimeField()
    # Empty while the form is being carried out.
    outcome = models.JSONField(null=True)
