"""`accelerate`, its rewriting of jaxprs, and a rule for each kind of stock operation."""
