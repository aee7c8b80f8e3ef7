"""rayinfra against its peers, and the soak. Run them with scripts/benchmark."""
