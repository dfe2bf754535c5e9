"""One file per public op. Each checks its arguments and lowers the call to a Problem."""
