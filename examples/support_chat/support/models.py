from django.db import models


class Order(models.Model):
    shop = models.TextField()
    customer = models.TextField(db_index=True)
    item = models.TextField()
    paid = models.DecimalField(max_digits=8, decimal_places=2)
    status = models.TextField()


class Line(models.Model):
    """A message or a reply. The shop keeps them, so a chat outlasts its run."""

    shop = models.TextField()
    customer = models.TextField()
    text = models.TextField()
    # The browser's id of a message, which it repeats when it tries again. A reply has none.
    message_id = models.UUIDField(null=True)

    class Meta:
        ordering = ("id",)
        constraints = (models.UniqueConstraint(fields=["shop", "customer", "message_id"], name="line_once"),)
