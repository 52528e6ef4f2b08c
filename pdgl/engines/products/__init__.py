"""Many small products of tables, each with one more table that is to become its marginal.

Take a problem whose arcs have β = γα, so that they multiply to g = Π p^α, beside one table m(T|S)
with α = 0. With g summed down to (S, T) and a = γ / (γ + β) for m's own β,

    inconsistency = −γ·log Σ_s (Σ_t g^a · m^(1 − a))^(1/a)

and the m that minimises it is g(T|S). That is a message of belief propagation, among much else.

Problems of one shape are the *lanes* of a *block*, and every inner loop runs over lanes. A *term*
is one member of each of a block's problems, and its *tile* holds their numbers, by [entry, lane].
"""
