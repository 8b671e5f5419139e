"""The face of pipelines: their inputs, keys, draws and stored forms. `program` runs them."""
