"""From a call's arrays to its launches: keys, warm calls, transfers, streams and the checked mode."""
