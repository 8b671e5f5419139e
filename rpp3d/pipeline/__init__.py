"""The Pipeline class with its inputs, keys, draws and stored forms. `program` runs its steps."""
