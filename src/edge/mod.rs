//! What the API and the web UI share, so that a caller is told the same by either.
