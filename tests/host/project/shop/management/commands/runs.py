from django.core.management import BaseCommand


class Command(BaseCommand):
    def handle(self, **options):
        return "The shop's delivery runs."
