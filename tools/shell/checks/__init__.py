"""What each sandbox mode claims to stop, and the canaries that test those claims."""
