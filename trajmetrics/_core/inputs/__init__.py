"""Refusing bad calls, and the checked inputs that the rest of the core reads."""
