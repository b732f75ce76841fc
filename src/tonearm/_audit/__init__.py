"""Looking into data of any container: inspect, preview, verify, repair, extract and bench."""
