"""Sample to Sample: frozen values that draw their parameters, then apply them."""
