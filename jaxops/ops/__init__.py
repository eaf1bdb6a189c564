"""The public operators. Each checks its arguments, makes a plan and calls an engine."""
