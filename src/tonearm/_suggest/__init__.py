"""Statistics on a sample. They suggest arguments and veto readings, but never choose one."""
