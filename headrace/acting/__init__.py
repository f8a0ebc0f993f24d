"""What samplers and gateways share: choosing actions, and making rows of what followed."""
