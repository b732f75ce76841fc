"""What is stored: one module for each container."""
