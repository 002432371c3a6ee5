"""What each release will be: its contract, versions and inputs."""
