from django import template

register = template.Library()
register.filter("visible", lambda text: text.upper())
