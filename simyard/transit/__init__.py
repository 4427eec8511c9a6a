"""Transit: score and design bus networks, and train a policy that constructs them."""
