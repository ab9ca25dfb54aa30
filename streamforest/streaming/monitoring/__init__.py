"""Monitoring without labels: recently predicted rows, compared with recently learned ones."""
