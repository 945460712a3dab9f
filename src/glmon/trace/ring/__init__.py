"""Reading rings, and placing their events on the host's clock. It knows no API."""
