"""The public functions, which draw no random parameters."""
