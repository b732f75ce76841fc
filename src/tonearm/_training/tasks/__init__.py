"""What a model can be trained to give: one class, several classes, or numbers."""
