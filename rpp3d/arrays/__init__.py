"""The user's arrays: what they hold, where they live and how to make more like them."""
