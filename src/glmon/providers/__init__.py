"""What a machine can tell about itself: one module per system interface."""
