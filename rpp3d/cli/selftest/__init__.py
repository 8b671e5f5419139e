"""`rpp3d selftest`."""
