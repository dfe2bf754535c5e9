"""The `cutlass-ops` command. One file per subcommand, each with `add_arguments` and `run`."""
