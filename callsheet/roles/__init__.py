"""Roles, crews and models, and how a project is loaded and checked."""
