"""Where a cache's files live, and the one commit that changes them."""
