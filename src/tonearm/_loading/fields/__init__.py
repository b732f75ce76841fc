"""The fields that a batch can hold. docs/architecture.md says how to add one."""
