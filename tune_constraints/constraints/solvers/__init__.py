"""Exact inference under rules, and finding rules that conflict."""
