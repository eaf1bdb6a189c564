"""What makes a custom call behave like one of JAX's own operations."""
