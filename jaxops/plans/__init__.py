"""Plans: the static description of a call, such as which inputs each output reads."""
