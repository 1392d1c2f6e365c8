from celery import current_app
from django.db import connection

from shop.models import Order
from waypost import Notes, agent, current_run, step, tool


@step
def look_up(order: int) -> dict:
    pooled = connection.pool is not None
    return {"amount": Order.objects.get(id=order).amount, "pooled": pooled, "celery": current_app.main}


@tool(approval=True)
def pay_back(order: int, amount: int, by: str) -> None:
    Order.objects.filter(id=order).update(refunded_by=by)
    Notes("submitter").write("last order", str(order))


@agent(memory=["submitter"])
def reconcile(order: int) -> dict:
    found = look_up(order)
    pay_back(order, found["amount"], current_run().submitter)
    return found
