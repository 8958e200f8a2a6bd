"""The Python that scripts may write: what is refused, what is guarded, and what can be imported."""
