"""What both families apply to their accumulators before they store them."""
