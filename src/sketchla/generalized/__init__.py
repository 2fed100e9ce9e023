"""Generalized linear models: logistic, multinomial and Poisson regression."""
