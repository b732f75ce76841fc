"""A record's one label: its stored forms, passes over it, and its renumbering."""
