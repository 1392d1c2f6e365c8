"""What the decorators declare, and where it is found again. Importable before Django is set up."""
