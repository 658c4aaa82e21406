"""Builders of the generated reference pages, one module for each page."""
