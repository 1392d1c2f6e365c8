from celery import Celery

app = Celery("shop", broker="memory://")
app.set_default()
