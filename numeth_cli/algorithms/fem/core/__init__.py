"""Elements, function spaces, quadrature and the assembly of weak forms, without physics."""
