"""Recipes: ops, their text form, presets, and the plan that the native core runs."""
