"""What is asked of a μ that has real variables: marginals, samples and entropies."""
