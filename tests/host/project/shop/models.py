from django.db import models


class Order(models.Model):
    amount = models.IntegerField()
    refunded_by = models.TextField(default="")
