"""Looks closer at a model whose audit went wrong. Like the audits, it only measures."""
