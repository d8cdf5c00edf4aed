"""The `recon` command: arguments, progress and messages. The work is done by `recon.pipelines`."""
