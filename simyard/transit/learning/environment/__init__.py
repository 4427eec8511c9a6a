"""The route construction environment: states, legal actions, features and rollouts."""
