"""Experience replay: the buffer, n-step returns and priorities."""
