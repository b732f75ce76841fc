"""Looking into record sets: inspect, verify, repair, preview and extract."""
