"""The way from ops to launches: `fusion` groups them, and `planner` makes a Program of passes."""
